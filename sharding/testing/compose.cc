#include "sharding/testing/compose.h"

#include <map>
#include <utility>
#include <vector>

namespace weft::sharding {
namespace {

// Stands for the graph in its region, to give ApplyRule the types.
const OpDef& WholeGraphOp() {
  static const auto* const kOp = new OpDef{
      .name = "case", .max_operands = OpDef::kAny, .regions = 1, .infer = [](const Node& node) {
        std::vector<TensorType> types;
        for (const Value* output : node.regions()[0]->outputs()) types.push_back(output->type());
        return types;
      }};
  return *kOp;
}

// Sets of tensor axes that must be split alike.
class AxisSets {
 public:
  using Axis = std::pair<int64_t, size_t>;  // A value's id, and an axis of it.
  static constexpr Axis kWhole = {-1, 0};

  Axis Find(Axis axis) const {
    for (auto parent = parents_.find(axis); parent != parents_.end(); parent = parents_.find(axis))
      axis = parent->second;
    return axis;
  }

  // The lesser stays the root, so kWhole always does.
  void Unite(Axis a, Axis b) {
    const std::pair<Axis, Axis> roots = std::minmax({Find(a), Find(b)});
    if (roots.first != roots.second) parents_[roots.second] = roots.first;
  }

 private:
  std::map<Axis, Axis> parents_;
};

}  // namespace

Clause ComposeRules(const Graph& graph) {
  AxisSets sets;
  std::vector<std::pair<AxisSets::Axis, int64_t>> divisors;
  for (const Node& node : graph.nodes()) {
    std::vector<bool> in_a_clause(node.num_operands());
    for (const Clause& clause : RuleFor(node)) {
      std::map<char, AxisSets::Axis> axes = {{kWholeAxis, AxisSets::kWhole}};
      const auto unite = [&](const Value* value, const Term& term) {
        for (size_t axis = 0; axis < term.factors.size(); ++axis) {
          const AxisSets::Axis here = {value->id(), axis};
          sets.Unite(axes.try_emplace(term.factors[axis], here).first->second, here);
        }
      };
      for (const Term& term : clause.operands) {
        unite(node.operand(term.index), term);
        in_a_clause[term.index] = true;
      }
      for (const Term& term : clause.results) unite(node.result(term.index), term);
      for (const auto& [factor, divisor] : clause.divisors)
        divisors.emplace_back(axes.at(factor), divisor);
    }
    for (int i = 0; i < node.num_operands(); ++i) {
      for (int axis = 0; !in_a_clause[i] && axis < node.operand(i)->rank(); ++axis)
        sets.Unite({node.operand(i)->id(), axis}, AxisSets::kWhole);
    }
  }

  std::map<AxisSets::Axis, char> letters = {{AxisSets::kWhole, kWholeAxis}};
  const auto letter_of = [&](AxisSets::Axis axis) {
    return letters.try_emplace(sets.Find(axis), Letters(1, static_cast<int>(letters.size()) - 1)[0])
        .first->second;
  };
  const auto spell = [&](absl::Span<Value* const> values) {
    std::vector<std::string> words;
    for (const Value* value : values) {
      std::string& word = words.emplace_back();
      for (int axis = 0; axis < value->rank(); ++axis) word += letter_of({value->id(), axis});
    }
    return words;
  };
  const std::vector<std::string> inputs = spell(graph.inputs());
  Clause composed = Clause::Of(inputs, spell(graph.outputs()));
  for (const auto& [axis, divisor] : divisors)
    composed.divisors.emplace_back(letter_of(axis), divisor);
  return composed;
}

NodeLayouts ApplyComposedRule(const Graph& graph, const NodeLayouts& given) {
  // An op on lists has a clause for each position, which one clause cannot stand for.
  if (!graph.nodes().empty() && RuleFor(graph.nodes().back()).size() > 1) {
    const Node& last = graph.nodes().back();
    const auto scalars = last.num_operands() - std::ssize(given.operands);
    NodeLayouts all = given;
    all.operands.insert(all.operands.begin(), scalars, Layout::Replicated(graph.mesh(), 0));
    NodeLayouts answer = ApplyRule(last, all);
    answer.operands.erase(answer.operands.begin(), answer.operands.begin() + scalars);
    return answer;
  }
  const std::unique_ptr<Graph> outer = graph.Clone();
  std::vector<std::unique_ptr<Graph>> regions;
  regions.push_back(graph.Clone());
  const Node* whole =
      outer->AddNode(WholeGraphOp(), outer->inputs(), {}, std::move(regions)).value();
  return ApplyRule({ComposeRules(graph)}, *whole, given,
                   [](const Term&, const Term&, const Cut&) { return true; });
}

}  // namespace weft::sharding
