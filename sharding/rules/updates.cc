// The ops of an optimizer step, and other ops on lists of tensors.
#include <array>

#include "sharding/rules/support.h"

namespace weft::sharding {
namespace {

const RuleRegistration kSumSquares({"sum_squares"}, [](const Node& node) {
  return Rule{Clause::Of({Letters(node.operand(0)->rank())}, {""})};
});

const RuleRegistration kWholeMatrices({"orthogonalize"}, [](const Node& node) {
  const int batch = static_cast<int>(node.attr<int64_t>("batch"));
  const std::string letters = WholeAfter(batch, node.result()->rank() - batch);
  return Rule{Clause::Of({letters}, {letters})};
});

// After `scalars` operands come `lists` lists. The tensors at one position share a layout.
Rule ListRule(const Node& node, int scalars, int lists,
              const std::vector<std::vector<int>>& linear = {}) {
  const int count = (node.num_operands() - scalars) / lists;
  Rule rule(count, {.linear = linear});
  for (int i = scalars; i < node.num_operands(); ++i) {
    rule[(i - scalars) % count].operands.push_back({i, Letters(node.operand(i)->rank())});
  }
  for (int i = 0; i < node.num_results(); ++i)
    rule[i % count].results.push_back({i, Letters(node.result(i)->rank())});
  return rule;
}

const RuleRegistration kUpdates({"sgd", "adamw"}, [](const Node& node) {
  const auto [scalars, lists] = node.op().update_form(node);
  return ListRule(node, scalars, lists);
});

RuleRegistration ForEachLinearIn(std::vector<std::string> ops,
                                 const std::vector<std::vector<int>>& linear) {
  for (std::string& op : ops) op.insert(0, "foreach_");
  return {ops, [=](const Node& node) {
            return ListRule(node, 0, node.num_operands() / node.num_results(), linear);
          }};
}

const std::array kForEach = {
    ForEachLinearIn({"neg", "mul_scalar", "div_scalar", "div"}, {{0}}),
    ForEachLinearIn({"add", "sub"}, {{0, 1}}),
    ForEachLinearIn({"mul"}, {{0}, {1}}),
    ForEachLinearIn(
        {"reciprocal", "sqrt", "add_scalar", "sub_scalar", "addcmul", "addcdiv", "scalar_pow"}, {}),
};

}  // namespace
}  // namespace weft::sharding
