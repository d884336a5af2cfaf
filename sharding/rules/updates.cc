// The ops of an optimizer step.
#include "sharding/rules/support.h"

namespace weft {
namespace {

const RuleRegistration kSumSquares({"sum_squares"}, [](const Node& node) {
  return Rule{Clause::Of({Letters(node.operand(0)->rank())}, {""})};
});

// After `scalars` operands come `lists` lists. The tensors at each position lie alike.
Rule ListRule(const Node& node, int scalars, int lists) {
  const int count = (node.num_operands() - scalars) / lists;
  Rule rule(count);
  for (int i = scalars; i < node.num_operands(); ++i) {
    rule[(i - scalars) % count].operands.push_back({i, Letters(node.operand(i)->rank())});
  }
  for (int i = 0; i < node.num_results(); ++i)
    rule[i % count].results.push_back({i, Letters(node.result(i)->rank())});
  return rule;
}

const RuleRegistration kSgd({"sgd"}, [](const Node& node) { return ListRule(node, 2, 2); });
const RuleRegistration kAdamW({"adamw"}, [](const Node& node) { return ListRule(node, 3, 4); });

}  // namespace
}  // namespace weft
