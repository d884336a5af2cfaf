// Sharding rules, in factor notation.
//
// A rule names each axis of an op's operands and results with a letter, as an einsum does:
// "mk,kn->mn". Axes with one letter are split alike, `_` marks an axis that must be whole, and a
// result that lacks a split letter is partial. One algorithm, in sharding/apply_rule.h, does the
// rest, forwards and backwards.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "autograd/base/types.h"
#include "autograd/ir/graph.h"

namespace weft {

inline constexpr char kWholeAxis = '_';

struct Term {
  int index;            // Of the operand or result.
  std::string factors;  // A letter for each axis.
  // For a result: how it combines over the letters that it lacks.
  Reduction reduction = Reduction::kSum;
  // For an operand: it is added to the result, so where that is partial it must be too.
  bool addend = false;
};

// Tensors whose layouts depend on each other.
struct Clause {
  std::vector<Term> operands;
  std::vector<Term> results;
  // Sets of operands in which the op is linear. If all the operands of a set are partial, the op
  // can run on them as they are, and its results are partial too. "Linear" is with respect to
  // `linear_over`, or to any reduction if that is unset.
  std::vector<std::vector<int>> linear;
  std::optional<Reduction> linear_over = Reduction::kSum;
  // Pairs of a letter and a number. The letter may be split only into a divisor of that many
  // pieces.
  std::vector<std::pair<char, int64_t>> divisors;

  // Terms for the operands and results in order: "mk,kn->mn".
  static Clause Parse(std::string_view notation);
  static Clause Of(const std::vector<std::string>& operands,
                   const std::vector<std::string>& results);

  Clause LinearIn(std::vector<std::vector<int>> sets) &&;
  // The op only moves the elements of its operands, so any partial value may pass through.
  Clause MovesElements() &&;
  std::string ToString() const;
};

// Most ops have one clause; one that works on lists of tensors has one for each position. Operands
// in no clause are replicated. Each result is in exactly one.
using Rule = std::vector<Clause>;

// `count` distinct letters, starting with the `first`-th.
std::string Letters(int count, int first = 0);

// Users register rules for their own ops the same way. An op without one is decomposed instead.
class RuleRegistration {
 public:
  RuleRegistration(const std::vector<std::string>& ops,
                   const std::function<Rule(const Node&)>& rule);
};

bool HasShardingRule(const OpDef& op);
// The node's op must have one.
Rule RuleFor(const Node& node);

}  // namespace weft
