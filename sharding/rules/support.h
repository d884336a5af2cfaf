// What the files that define rules have in common.
#pragma once

#include <string>

#include "autograd/ir/graph.h"
#include "sharding/rules/rule.h"

namespace weft::sharding {

Clause ElementwiseClause(const Node& node);

// Letters for `rank` axes, of which `axis` (negative: from the end) must be whole.
std::string WholeAlong(int rank, int64_t axis);
// Letters for `split` axes, then `whole` axes that must be whole.
std::string WholeAfter(int split, int whole);

}  // namespace weft::sharding
