// Grouped products and experts. A result for the tokens lacks the experts' letter, so splitting the
// experts leaves a partial sum, as splitting the rows of an embedding does.
#include "autograd/ops/experts.h"

#include "sharding/rules/support.h"

namespace weft::sharding {
namespace {

using autograd::ExpertOperands;

// Letters for the axes of the choices, and for those before the last of each operand with rows.
struct ChoiceLetters {
  explicit ChoiceLetters(const Node& node)
      : choices(Letters(node.operand(2)->rank(), /*first=*/3)), node_(node) {}

  // One row may serve all the choices of a token.
  std::string RowsOf(int operand) const {
    std::string rows = choices;
    if (node_.operand(operand)->shape()[rows.size() - 1] == 1) rows.back() = kWholeAxis;
    return rows;
  }

  std::string choices;

 private:
  const Node& node_;
};

// Here `a` counts the experts, and `b` and `c` are the rows and columns of their matrices.
const RuleRegistration kGroupedMatMul({"grouped_matmul"}, [](const Node& node) {
  const ChoiceLetters letters(node);
  const std::string matrices = node.attr<bool>("transpose_b") ? "acb" : "abc";
  return Rule{
      Clause::Of({letters.RowsOf(0) + "b", matrices, letters.choices}, {letters.choices + "c"})
          .LinearIn({{0}, {1}})};
});

const RuleRegistration kGroupedWeightGrad({"grouped_matmul_weight_grad"}, [](const Node& node) {
  const ChoiceLetters letters(node);
  return Rule{
      Clause::Of({letters.RowsOf(0) + "b", letters.RowsOf(1) + "c", letters.choices}, {"abc"})
          .LinearIn({{0}, {1}})};
});

// Here `a` counts the experts and `b` their hidden units.
const RuleRegistration kExperts(
    {"experts", "experts_input_grad", "experts_weight_grad"}, [](const Node& node) {
      const std::string tokens = Letters(node.operand(0)->rank() - 1, /*first=*/2) + kWholeAxis;
      std::vector<std::string> operands = {tokens, tokens, tokens, "ab_", "ab_", "a_b"};
      if (node.num_operands() > ExpertOperands::kIncoming) operands.push_back(tokens);
      std::vector<std::string> results(node.num_results(), tokens);
      if (node.HasAttribute("of")) results = {operands[autograd::DifferentiatedMatrix(node)]};
      if (autograd::CacheRows(node) == 0) return Rule{Clause::Of(operands, results)};
      // A cache is right only for the layout that it was sized for, so nothing may be split anew.
      for (const Value* result : node.results())
        results[result->index()] = WholeAfter(0, result->rank());
      return Rule{Clause::Of({}, results)};
    });

}  // namespace
}  // namespace weft::sharding
