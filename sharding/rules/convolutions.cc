// Convolution, pooling and batch norm. Positions stay whole, since a window may span two shards.
#include <array>

#include "autograd/ops/convolution.h"
#include "sharding/rules/support.h"

namespace weft::sharding {
namespace {

// b: batch, i: inputs, o: outputs. Groups are split between each other, as g, and never within.
const RuleRegistration kConvolutions(
    {"convolution", "convolution_input_grad", "convolution_weight_grad"}, [](const Node& node) {
      const auto shape = autograd::ConvolutionShape::Of(
          node, node.operand(0)->shape(), node.operand(1)->shape(), node.result()->shape());
      const int64_t groups = node.attr<int64_t>("groups");
      const std::string whole(node.result()->rank() - 2, kWholeAxis);
      const std::array letters =
          groups == 1 ? std::array{"b" + whole + "i", "oi" + whole, "b" + whole + "o"}
                      : std::array{"b" + whole + "g", "g_" + whole, "b" + whole + "g"};
      const auto of = [&](int i) { return letters[static_cast<int>(shape.tensors[i])]; };
      Clause clause = Clause::Of({of(0), of(1)}, {of(2)}).LinearIn({{0}, {1}});
      if (groups > 1) clause.divisors.emplace_back('g', groups);
      return Rule{clause};
    });

const RuleRegistration kMaxPools({"max_pool", "max_pool_grad"}, [](const Node& node) {
  const std::string letters = "b" + std::string(node.result()->rank() - 2, kWholeAxis) + "c";
  return Rule{Clause::Of(std::vector(node.num_operands(), letters),
                         std::vector(node.num_results(), letters))};
});

const RuleRegistration kResample({"resample"}, [](const Node& node) {
  const std::string letters = WholeAlong(node.result()->rank(), node.attr<int64_t>("axis"));
  return Rule{Clause::Of({letters}, {letters}).LinearIn({{0}})};
});

// The last operand is the mean.
const RuleRegistration kBatchSums({"batch_norm_squares", "batch_norm_products"},
                                  [](const Node& node) {
                                    const std::string x = Letters(node.operand(0)->rank());
                                    std::vector operands(node.num_operands(), x);
                                    operands.back() = x.back();
                                    return Rule{Clause::Of(operands, {operands.back()})};
                                  });

}  // namespace
}  // namespace weft::sharding
