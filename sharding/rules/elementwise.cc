// Elementwise ops need a rule of their own only to say where they are linear.
#include "sharding/rules/support.h"

namespace weft::sharding {
namespace {

auto LinearIn(const std::vector<std::vector<int>>& sets, Reduction over = Reduction::kSum) {
  return [=](const Node& node) {
    Clause clause = ElementwiseClause(node).LinearIn(sets);
    clause.linear_over = over;
    return Rule{clause};
  };
}

const RuleRegistration kScaling({"neg", "div"}, LinearIn({{0}}));
const RuleRegistration kSum({"add", "sub"}, LinearIn({{0, 1}}));
const RuleRegistration kProduct({"mul"}, LinearIn({{0}, {1}}));
const RuleRegistration kWhere({"where"}, LinearIn({{1, 2}}));
const RuleRegistration kMaximum({"maximum"}, LinearIn({{0, 1}}, Reduction::kMax));
const RuleRegistration kMinimum({"minimum"}, LinearIn({{0, 1}}, Reduction::kMin));

const RuleRegistration kCopies({"identity", "stop_gradient", "broadcast"}, [](const Node& node) {
  return Rule{ElementwiseClause(node).MovesElements()};
});

// A partial operand is reduced here, unless the mark is partial too.
const RuleRegistration kReshard({"reshard"}, [](const Node& node) {
  const bool stays_partial = !node.result()->LayoutOrReplicated().partial.empty();
  return Rule{stays_partial ? ElementwiseClause(node).MovesElements() : ElementwiseClause(node)};
});

// Each rank makes its own window. The random key is in no clause, and so is replicated.
const RuleRegistration kSources({"constant", "iota", "random_bits"}, [](const Node& node) {
  return Rule{Clause::Of({}, {Letters(node.result()->rank())})};
});

const RuleRegistration kDropout({"dropout"}, [](const Node& node) {
  const std::string letters = Letters(node.result()->rank());
  return Rule{Clause::Of({letters}, {letters}).LinearIn({{0}})};
});

}  // namespace
}  // namespace weft::sharding
