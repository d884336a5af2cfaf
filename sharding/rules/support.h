// What the files that define rules have in common.
#pragma once

#include <string>

#include "autograd/ir/graph.h"
#include "sharding/rules/rule.h"

namespace weft {

Clause ElementwiseClause(const Node& node);

// Letters for `rank` axes, of which `axis` (negative: from the end) must be whole.
std::string WholeAlong(int rank, int64_t axis);
// Letters for `split` axes, then `whole` axes that must be whole.
std::string WholeAfter(int split, int whole);

// Registers the rule for `op` and for "<op>_add". The clause must list every operand of `op`.
class RuleWithAddend {
 public:
  RuleWithAddend(const std::string& op, const std::function<Clause(const Node&)>& clause);
};

}  // namespace weft
