#include <algorithm>

#include "autograd/ops/ops.h"
#include "autograd/ops/shapes.h"
#include "trainer/importer/patterns/patterns.h"
#include "trainer/importer/patterns/rewrite.h"

namespace weft::trainer {
namespace {

// The operand that an elementwise node passes through unchanged, if there is one.
Tensor PassedThrough(const Node& node, absl::Span<const Tensor> x) {
  const bool has_unit_one = node.Is("mul") || node.Is("and");
  if (node.Is("where") && SplatOf(x[0])) return *SplatOf(x[0]) != 0 ? x[1] : x[2];
  if ((has_unit_one && SplatOf(x[0]) == 1) || (node.Is("add") && SplatOf(x[0]) == 0)) return x[1];
  if ((has_unit_one || node.Is("div")) && SplatOf(x[1]) == 1) return x[0];
  if ((node.Is("add") || node.Is("sub")) && SplatOf(x[1]) == 0) return x[0];
  if (const Node* inner = node.Is("not") ? MadeBy(x[0], "not") : nullptr)
    return OperandOf(x[0], inner);
  return {};
}

std::vector<Tensor> SimplifyElementwise(Builder& builder, const Node& node) {
  const Shape& shape = node.result()->shape();
  std::vector<Tensor> operands = builder.Wrap(node.operands());
  if (const Tensor same = PassedThrough(node, operands)) return {BroadcastTo(same, shape)};
  const auto is_broadcast = [](Tensor x) {
    return MadeBy(x, "broadcast") != nullptr || (x.rank() > 0 && SplatOf(x));
  };
  if (std::ranges::none_of(operands, is_broadcast)) return {};
  for (Tensor& operand : operands) operand = Unbroadcast(operand);
  std::vector<Tensor> results = Rebuilt(builder, node, operands);
  for (Tensor& result : results) result = BroadcastTo(result, shape);
  return results;
}

std::vector<Tensor> SimplifyReshape(Tensor x, const Shape& shape) {
  if (x.shape() == shape) return {x};
  if (const Node* inner = MadeBy(x, "reshape")) return {Reshape(OperandOf(x, inner), shape)};
  const Node* broadcast = MadeBy(x, "broadcast");
  if (broadcast == nullptr || !DifferOnlyInOnes(x.shape(), shape)) return {};
  return {BroadcastTo(ReshapedAlong(OperandOf(x, broadcast), x.shape(), shape), shape)};
}

}  // namespace

std::vector<Tensor> SimplifyAlgebra(Builder& builder, const Node& node) {
  if (node.num_operands() == 0) return {};
  if (node.op().elementwise) return SimplifyElementwise(builder, node);
  const Tensor x = builder.Wrap(node.operand(0));
  const TensorType& type = node.result()->type();
  if (node.Is("unsqueeze")) return {Reshape(x, type.shape)};
  if (node.Is("reshape")) return SimplifyReshape(x, type.shape);
  if (!node.Is("broadcast")) return {};
  if (SplatOf(x)) return {Constant(builder, type, {*SplatOf(x)})};
  if (MadeBy(x, "broadcast") != nullptr) return {BroadcastTo(Unbroadcast(x), type.shape)};
  if (NumElements(x.shape()) == NumElements(type.shape)) return {Reshape(x, type.shape)};
  return {};
}

}  // namespace weft::trainer
