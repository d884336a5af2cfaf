// "route-tokens": makes experts cheap to run, once the graph is partitioned. Sharding has left each
// rank with the tokens of its whole group, and with a term of every result:
//
//   %all = all_gather %x                       %wanted = ...  # tokens that pick this rank's
//   experts %y = experts %all, %choices, ...     =>    %all = dispatch %x, %wanted %sum =
//   reduce_scatter %y                   %y, %g, %u = experts %all, %choices, ... (cache=...)
//                                              %sum = combine %y, %wanted
//
// - `dispatch` and `combine` move only the wanted tokens, each once for each rank that it needs.
// - Forward hands its hidden units to backward in caches (see autograd/ops/experts.h). These have
//   room for twice a rank's even share of the choices, whatever the router does.
// - If the gathered tokens would take more than twice the memory of a row for each of the rank's
// own
//   choices, they are not kept: backward dispatches them again.
#pragma once

#include "autograd/passes/pass.h"

namespace weft {

Pass RouteTokensPass();

}  // namespace weft
