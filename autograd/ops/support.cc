#include "autograd/ops/support.h"

#include <optional>
#include <utility>

namespace weft::autograd {

absl::Status ExpectType(const Node& node, int operand, const TensorType& type) {
  if (node.operand(operand)->type() == type) return absl::OkStatus();
  return InvalidArgument("operand ", operand, " must be ", type.ToString());
}

absl::Status ExpectDType(const Node& node, int operand, DType dtype) {
  return ExpectType(node, operand, {dtype, node.operand(operand)->shape()});
}

absl::Status ExpectFloat(const Node& node, int operand) {
  if (IsFloat(node.operand(operand)->dtype())) return absl::OkStatus();
  return InvalidArgument("operand ", operand, " must be floating-point");
}

absl::Status ExpectRate(const Node& node) {
  const double rate = node.attr<double>(kDropoutRate);
  if (rate >= 0 && rate < 1) return absl::OkStatus();
  return InvalidArgument("the dropout rate must be at least 0 and below 1, not ", rate);
}

absl::StatusOr<DType> DTypeAttribute(const Node& node) {
  const auto& name = node.attr<std::string>("dtype");
  if (const std::optional<DType> dtype = DTypeFromName(name)) return *dtype;
  return InvalidArgument("there is no element type named ", name);
}

double UncheckedCount(ShapeView shape) {
  double count = 1;
  for (const int64_t extent : shape) count *= static_cast<double>(extent);
  return count;
}

ResultTypes SameAsFirst(const Node& node) { return Types{node.operand(0)->type()}; }

ResultTypes SameAsOperands(const Node& node) {
  Types types;
  for (const Value* operand : node.operands()) types.push_back(operand->type());
  return types;
}

ResultTypes SameTypes(const Node& node) {
  for (int i = 1; i < node.num_operands(); ++i)
    WEFT_RETURN_IF_ERROR(ExpectType(node, i, node.operand(0)->type()));
  return SameAsFirst(node);
}

ResultTypes SameFloats(const Node& node) {
  WEFT_RETURN_IF_ERROR(ExpectFloat(node, 0));
  return SameTypes(node);
}

void CopyFirst(ReferenceCall& call) { call.result().data = call.operand(0).data; }

decltype(OpDef::gradient) ToFirstOperand(std::function<Tensor(GradientCall&)> make) {
  return [make = std::move(make)](GradientCall& call) { call.Give(0, [&] { return make(call); }); };
}

AttributeSpec WideResult() { return {std::string(kWideResult), false}; }

DType ResultDType(const Node& node) {
  const DType dtype = node.operand(0)->dtype();
  return IsFloat(dtype) && node.HasAttribute(kWideResult) && node.attr<bool>(kWideResult)
             ? DType::kF32
             : dtype;
}

decltype(OpDef::decompose) InFloat32(decltype(OpDef::decompose) decompose) {
  return [decompose = std::move(decompose)](Builder& builder, const Node& node, Operands given) {
    Tensors operands(given.begin(), given.end());
    for (Tensor& x : operands) x = IsFloat(x.dtype()) ? Cast(x, DType::kF32) : x;
    Tensors results = decompose(builder, node, operands);
    for (int i = 0; i < node.num_results(); ++i)
      results[i] = Cast(results[i], node.result(i)->dtype());
    return results;
  };
}

Tensor OrZeros(Tensor x, Tensor like) { return x ? x : ZerosLike(like); }

OpWithAddend::OpWithAddend(const OpDef& op, int (*bias_rank)(const Node&)) {
  OpDef fused = {
      .name = op.name + "_add",
      .min_operands = op.min_operands + 1,
      .max_operands = op.max_operands + 1,
      .attributes = op.attributes,
      .flops = op.flops,
      .overwrites = [](const Node& node, int) { return std::vector{node.num_operands() - 1}; },
      .rarely_reads = op.rarely_reads,
      .row_form = op.row_form,
      .wide_operands = op.wide_operands,
      .any_width_operands = op.any_width_operands,
      .narrowing = op.narrowing,
      .adds_to = op.name,
      .index = op.index,
      .product = op.product,
      .grouped_product = op.grouped_product};
  fused.infer = [=, infer = op.infer](const Node& node) -> ResultTypes {
    WEFT_ASSIGN_OR_RETURN(Types types, infer(node));
    const int addend = node.num_operands() - 1;
    const ShapeView shape = types[0].shape;
    const bool bias = bias_rank != nullptr && node.operand(addend)->rank() == bias_rank(node);
    const ShapeView expected = bias ? shape.last(bias_rank(node)) : shape;
    WEFT_RETURN_IF_ERROR(ExpectType(node, addend, {types[0].dtype, Join(expected, {})}));
    return types;
  };
  fused.decompose = [name = op.name](Builder& builder, const Node& node, Operands x) {
    return Tensors{builder.Op(name, x.first(x.size() - 1), node.attributes()) + x.back()};
  };
  if (op.reference) {
    fused.reference = [reference = op.reference](ReferenceCall& call) {
      reference(call);
      const Literal& extra = *call.operands.back();
      for (int64_t i = 0; i < call.result().size(); ++i)
        call.result()[i] += extra[i % extra.size()];
    };
  }
  const OpRegistration plain(op);
  const OpRegistration with_addend(std::move(fused));
}

}  // namespace weft::autograd
