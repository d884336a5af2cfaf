// What the files that define ops have in common.
#pragma once

#include <functional>
#include <vector>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "autograd/base/status.h"
#include "autograd/base/types.h"
#include "autograd/ir/builder.h"
#include "autograd/ir/graph.h"
#include "autograd/ir/op.h"
#include "autograd/ir/op_calls.h"
#include "autograd/ops/ops.h"
#include "autograd/ops/shapes.h"

namespace weft::autograd {

using Operands = absl::Span<const Tensor>;
using Tensors = std::vector<Tensor>;
using Types = std::vector<TensorType>;
using Shapes = absl::Span<const Shape>;

absl::Status ExpectType(const Node& node, int operand, const TensorType& type);
absl::Status ExpectDType(const Node& node, int operand, DType dtype);
absl::Status ExpectFloat(const Node& node, int operand);
absl::Status ExpectRate(const Node& node);
absl::StatusOr<DType> DTypeAttribute(const Node& node);

// The number of elements, as a double, since the shape has yet to be checked for overflow.
double UncheckedCount(ShapeView shape);

// For `OpDef::infer`: the type of the first operand.
ResultTypes SameAsFirst(const Node& node);
// For `OpDef::infer`: a result for each operand, of its type.
ResultTypes SameAsOperands(const Node& node);
// For `OpDef::infer`: all operands have one type, as has the result.
ResultTypes SameTypes(const Node& node);
// The same, where that type must be floating-point.
ResultTypes SameFloats(const Node& node);
// For `OpDef::reference`: the first operand's elements.
void CopyFirst(ReferenceCall& call);
// For `OpDef::gradient`, where only the first operand has a gradient: `make` gives it.
decltype(OpDef::gradient) ToFirstOperand(std::function<Tensor(GradientCall&)> make);

// For `OpDef::attributes`, and the element type of a result under it.
AttributeSpec WideResult();
DType ResultDType(const Node& node);
// For an op that mixes bf16 and f32: its decomposition, which then sees only f32.
decltype(OpDef::decompose) InFloat32(decltype(OpDef::decompose) decompose);

// `x`, or zeros of the type of `like` if it is absent.
Tensor OrZeros(Tensor x, Tensor like);

// Registers `op`, and a second op, "<name>_add", that `adds_to` it and may work in place on the
// addend. With `bias_rank`, the addend may instead be a bias with only that many trailing axes.
class OpWithAddend {
 public:
  explicit OpWithAddend(const OpDef& op, int (*bias_rank)(const Node&) = nullptr);
};

}  // namespace weft::autograd
