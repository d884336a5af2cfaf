#include "sharding/rules/rule.h"

#include <numeric>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "autograd/base/registry.h"
#include "glog/logging.h"
#include "sharding/rules/support.h"

namespace weft {
namespace {

struct RuleDef {
  std::string name;  // Of the op.
  std::function<Rule(const Node&)> rule;
};

const RuleDef* FindRule(std::string_view op) {
  return autograd::Registry<RuleDef>::Global().Find(op);
}

// The addend is split like the result's trailing axes, and must count once in a partial sum.
Rule WithAddend(Rule rule, const Node& node) {
  const int addend = node.num_operands() - 1;
  const std::string& result = rule[0].results[0].factors;
  rule[0].operands.push_back(
      {addend, result.substr(result.size() - node.operand(addend)->rank()), Reduction::kSum, true});
  return rule;
}

std::vector<Term> InOrder(const std::vector<std::string>& factors) {
  std::vector<Term> terms;
  terms.reserve(factors.size());
  for (const std::string& letters : factors)
    terms.push_back({static_cast<int>(terms.size()), letters});
  return terms;
}

}  // namespace

Clause Clause::Parse(std::string_view notation) {
  const std::pair<std::string_view, std::string_view> sides = absl::StrSplit(notation, "->");
  return Of(absl::StrSplit(sides.first, ','), absl::StrSplit(sides.second, ','));
}

Clause Clause::Of(const std::vector<std::string>& operands,
                  const std::vector<std::string>& results) {
  return {InOrder(operands), InOrder(results)};
}

Clause Clause::LinearIn(std::vector<std::vector<int>> sets) && {
  linear = std::move(sets);
  return std::move(*this);
}

Clause Clause::MovesElements() && {
  linear = {std::vector<int>(operands.size())};
  std::iota(linear[0].begin(), linear[0].end(), 0);
  linear_over.reset();
  return std::move(*this);
}

std::string Clause::ToString() const {
  const auto format = [](std::string* out, const Term& term) { *out += term.factors; };
  return absl::StrCat(absl::StrJoin(operands, ",", format), "->",
                      absl::StrJoin(results, ",", format));
}

std::string Letters(int count, int first) {
  constexpr std::string_view kLetters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
  return std::string(kLetters.substr(first, count));
}

RuleRegistration::RuleRegistration(const std::vector<std::string>& ops,
                                   const std::function<Rule(const Node&)>& rule) {
  for (const std::string& op : ops) autograd::Registry<RuleDef>::Global().Add({op, rule});
}

bool HasShardingRule(const OpDef& op) {
  return op.elementwise || FindRule(op.name) != nullptr || FindRule(op.adds_to) != nullptr;
}

Rule RuleFor(const Node& node) {
  if (const RuleDef* def = FindRule(node.op().name)) return def->rule(node);
  if (const RuleDef* def = FindRule(node.op().adds_to)) return WithAddend(def->rule(node), node);
  CHECK(node.op().elementwise) << node.op().name << " has no sharding rule";
  return {sharding::ElementwiseClause(node)};
}

}  // namespace weft
