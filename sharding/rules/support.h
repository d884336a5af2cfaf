// What the files that define rules have in common.
#pragma once

#include <string>

#include "autograd/ir/graph.h"
#include "sharding/rules/rule.h"

namespace weft::sharding {

// Letters for an operand that is broadcast to `result`, whose letters are Letters(result.size()).
std::string BroadcastLetters(ShapeView operand, ShapeView result);

Clause ElementwiseClause(const Node& node);

// Letters for `rank` axes, of which `axis` (negative: from the end) must be whole.
std::string WholeAlong(int rank, int64_t axis);
// Letters for `split` axes, then `whole` axes that must be whole.
std::string WholeAfter(int split, int whole);

}  // namespace weft::sharding
