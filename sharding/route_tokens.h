// "route-tokens": makes experts cheap to run, once the graph is partitioned. Sharding has left each
// rank with the tokens of its whole group, and with a term of every result:
//
//   %all = all_gather %x
//   %y = experts %all, %choices, ...
//   %sum = reduce_scatter %y
//
// With %wanted marking the tokens that pick this rank's experts, that becomes:
//
//   %all = dispatch %x, %wanted
//   %y, %g, %u = experts %all, %choices, ... (cache=...)
//   %sum = combine %y, %wanted
//
// The two new collectives move only the wanted tokens. The caches hand the hidden units to backward
// (see autograd/ops/experts.h).
//
// No buffer should have more than twice the rows that even routing gives a rank. If the group has
// more tokens than that, they are exchanged in rounds, and backward dispatches them again.
#pragma once

#include "autograd/passes/pass.h"

namespace weft {

Pass RouteTokensPass();

}  // namespace weft
