#include "sharding/axis_classes.h"

#include <algorithm>
#include <map>
#include <memory>
#include <numeric>
#include <optional>
#include <string>
#include <utility>

#include "autograd/ir/builder.h"

namespace weft::sharding {
namespace {

class DisjointSets {
 public:
  int Add() { return parents_.emplace_back(size()); }
  int size() const { return static_cast<int>(parents_.size()); }
  void Join(int a, int b) { parents_[Find(a)] = Find(b); }

  int Find(int member) {
    while (parents_[member] != member) member = parents_[member] = parents_[parents_[member]];
    return member;
  }

 private:
  std::vector<int> parents_;
};

int AxisWithLetter(const std::vector<Term>& terms, int index, char letter) {
  const auto term = std::ranges::find(terms, index, &Term::index);
  return term == terms.end() ? -1 : static_cast<int>(term->factors.find(letter));
}

int64_t DivisorOf(const Clause& clause, char letter) {
  int64_t divisor = 0;
  for (const auto& [which, number] : clause.divisors) {
    if (which == letter) divisor = std::gcd(divisor, number);
  }
  return divisor;
}

// The axes that have each letter of a clause.
std::map<char, std::vector<ValueAxis>> AxesByLetter(const Node& node, const Clause& clause) {
  std::map<char, std::vector<ValueAxis>> axes;
  const auto add = [&](const std::vector<Term>& terms, absl::Span<Value* const> values) {
    for (const Term& term : terms) {
      for (int axis = 0; axis < std::ssize(term.factors); ++axis)
        axes[term.factors[axis]].push_back({values[term.index], axis});
    }
  };
  add(clause.operands, node.operands());
  add(clause.results, node.results());
  axes.erase(kWholeAxis);
  return axes;
}

// A clause with a letter for each class that can stay split all through the node's decomposition.
std::optional<Clause> ClauseOfDecomposition(const Node& node, int64_t ranks) {
  if (!node.op().decompose) return std::nullopt;
  std::vector<TensorType> types;
  for (const Value* operand : node.operands()) types.push_back(operand->type());
  const absl::StatusOr<std::unique_ptr<Graph>> parts = DecompositionGraph(node, types);
  if (!parts.ok()) return std::nullopt;
  const AxisClasses classes(**parts, ranks, [](const Value&) { return true; });
  constexpr int kLetters = 52;
  std::vector<const AxisClass*> lettered;
  const auto letters_of = [&](absl::Span<Value* const> values) {
    std::vector<std::string> terms;
    for (const Value* value : values) {
      std::string& term = terms.emplace_back(value->rank(), kWholeAxis);
      for (int axis = 0; axis < value->rank(); ++axis) {
        const AxisClass* axes = classes.Of(*value, axis);
        const auto number = static_cast<int>(std::ranges::find(lettered, axes) - lettered.begin());
        if (axes == nullptr || !axes->StaysSplit() || number == kLetters) continue;
        if (number == std::ssize(lettered)) lettered.push_back(axes);
        term[axis] = Letters(1, number)[0];
      }
    }
    return terms;
  };
  const std::vector<std::string> operands = letters_of((*parts)->inputs().first(types.size()));
  Clause clause = Clause::Of(operands, letters_of((*parts)->outputs()));
  for (int i = 0; i < std::ssize(lettered); ++i)
    clause.divisors.emplace_back(Letters(1, i)[0], lettered[i]->divisor);
  return clause;
}

// Nothing for an op on lists of tensors, which has a clause for each.
std::optional<Clause> OnlyClauseOf(const Node& node, int64_t ranks) {
  if (!HasShardingRule(node.op())) return ClauseOfDecomposition(node, ranks);
  Rule rule = RuleFor(node);
  if (rule.size() != 1) return std::nullopt;
  return std::move(rule[0]);
}

}  // namespace

bool AxisClass::StaysSplit() const {
  return !repeats && std::ranges::all_of(axes, [&](const ValueAxis& each) {
    return std::ranges::all_of(each.value->uses(), [&](const Use& use) {
      const auto letter = std::ranges::find(letters, use.user, &NodeLetter::node);
      return use.user == nullptr ||
             (letter != letters.end() && letter->OperandAxis(use.index) == each.axis);
    });
  });
}

int NodeLetter::OperandAxis(int index) const {
  return AxisWithLetter(clause->operands, index, letter);
}

int NodeLetter::ResultAxis(int index) const {
  return AxisWithLetter(clause->results, index, letter);
}

AxisClasses::AxisClasses(const Graph& graph, int64_t ranks,
                         absl::FunctionRef<bool(const Value&)> joined)
    : numbers_(graph.value_id_limit()) {
  // Until the classes are numbered, `numbers_` holds members of `sets`.
  DisjointSets sets;
  graph.ForEachValue([&](const Value& value) {
    for (const int64_t extent : value.shape())
      numbers_[value.id()].push_back(extent > 1 && joined(value) ? sets.Add() : -1);
  });
  std::vector<std::pair<NodeLetter, int>> letters;
  for (const Node& node : graph.nodes()) {
    std::optional<Clause> only = OnlyClauseOf(node, ranks);
    if (!only) continue;
    const Clause& clause = clauses_.emplace_back(*std::move(only));
    for (const auto& [letter, axes] : AxesByLetter(node, clause)) {
      if (std::gcd(DivisorOf(clause, letter), ranks) == 1) continue;
      int first = -1;
      for (const auto& [value, axis] : axes) {
        const int member = numbers_[value->id()][axis];
        if (first < 0) first = member;
        if (member >= 0) sets.Join(member, first);
      }
      if (first >= 0) letters.push_back({{node.result()->producer(), &clause, letter}, first});
    }
  }

  std::vector<int> number_of_set(sets.size(), -1);
  graph.ForEachValue([&](Value& value) {
    for (int axis = 0; axis < value.rank(); ++axis) {
      int& member = numbers_[value.id()][axis];
      if (member < 0) continue;
      int& number = number_of_set[sets.Find(member)];
      if (number < 0) {
        number = static_cast<int>(classes_.size());
        classes_.push_back({.shortest = value.shape()[axis]});
      }
      member = number;
      AxisClass& group = classes_[number];
      group.repeats |= !group.axes.empty() && group.axes.back().value == &value;
      group.shortest = std::min(group.shortest, value.shape()[axis]);
      group.axes.push_back({&value, axis});
    }
  });
  for (const auto& [letter, member] : letters) {
    AxisClass& group = classes_[number_of_set[sets.Find(member)]];
    group.repeats |= !group.letters.empty() && group.letters.back().node == letter.node;
    group.divisor = std::gcd(group.divisor, DivisorOf(*letter.clause, letter.letter));
    group.letters.push_back(letter);
  }
}

const AxisClass* AxisClasses::Of(const Value& value, int axis) const {
  const int number = numbers_[value.id()][axis];
  return number < 0 ? nullptr : &classes_[number];
}

int AxisClasses::AxisIn(const AxisClass& axes, const Value& value) const {
  for (int axis = 0; axis < value.rank(); ++axis) {
    if (Of(value, axis) == &axes) return axis;
  }
  return -1;
}

}  // namespace weft::sharding
