#include "trainer/importer/aten/positions.h"

#include <algorithm>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "autograd/base/status.h"
#include "autograd/ops/functions.h"
#include "autograd/ops/indexing.h"
#include "autograd/ops/ops.h"
#include "autograd/ops/shapes.h"
#include "autograd/reference/interpreter.h"
#include "trainer/importer/aten/support.h"

namespace weft::trainer {
namespace {

// Copies the nodes that make a value into a graph of their own.
class ConstantCopier {
 public:
  // Absent if the value depends on an input, or would take long to compute.
  Tensor Copy(const Value* value) {
    constexpr int kMostNodes = 64;
    constexpr int64_t kMostElements = 1 << 20;
    if (const auto found = copies_.find(value); found != copies_.end()) return found->second;
    const Node* node = value->producer();
    if (node == nullptr || ++nodes_ > kMostNodes || NumElements(value->shape()) > kMostElements)
      return {};
    std::vector<Tensor> operands;
    for (const Value* operand : node->operands()) {
      if (!operands.emplace_back(Copy(operand))) return {};
    }
    return copies_[value] = builder_.MultiOp(node->op().name, operands, node->attributes(),
                                             node->num_results())[value->index()];
  }

 private:
  Graph graph_;
  Builder builder_{&graph_};
  absl::flat_hash_map<const Value*, Tensor> copies_;
  int nodes_ = 0;
};

// The IR has no scatter that multiplies, so this sums logarithms. Where exactly one factor is zero
// it is multiplied in directly, since its gradient is not zero.
Tensor ScatteredProduct(Tensor updates, Tensor indices, int axis, ShapeView shape) {
  const auto total = [&](Tensor terms) {
    return Scatter(Cast(terms, DType::kF32), indices, axis, shape);
  };
  const Tensor is_zero = IsEqualTo(updates, 0);
  const Tensor size = Exp(total(Log(Where(is_zero, ScalarLike(updates, 1), Abs(updates)))));
  const Tensor negatives = total(IsBelow(updates, 0));
  const Tensor product = size * (1 - TruncRemainder(negatives, ScalarLike(negatives, 2)) * 2);
  const Tensor zeros = total(is_zero);
  const Tensor lone_zero = WhereOrZero(IsEqualTo(zeros, 1), total(WhereOrZero(is_zero, updates)));
  return Where(IsEqualTo(zeros, 0), product, product * lone_zero);
}

}  // namespace

Tensor AtLeastVector(Tensor x) { return x.rank() == 0 ? Reshape(x, {1}) : x; }
Tensor Flattened(Tensor x) { return Reshape(x, {NumElements(x.shape())}); }

Shape ShapeWith(Tensor x, int axis, int64_t extent) {
  Shape shape = x.shape();
  if (axis < x.rank()) shape[axis] = extent;
  return shape;
}

Tensor FromStart(Tensor indices, int64_t extent) {
  return Where(IsBelow(indices, 0), indices + static_cast<double>(extent), indices);
}

Tensor PositionsOfTrue(Tensor mask, int64_t count) {
  const Tensor ones = Cast(Flattened(mask), DType::kI32);
  return Scatter(IotaAlong(ones, 0), CumSum(ones, 0) * ones - 1, 0, {count}, Reduction::kMax);
}

std::vector<Tensor> CoordinatesOfTrue(Tensor mask, int64_t count) {
  std::vector<Tensor> coordinates;
  const Tensor positions = PositionsOfTrue(mask, count);
  const Shape strides = RowMajorStrides(mask.shape());
  for (int axis = 0; axis < mask.rank(); ++axis) {
    const Tensor coordinate = TruncRemainder(
        TruncDivide(positions, ScalarLike(positions, static_cast<double>(strides[axis]))),
        ScalarLike(positions, static_cast<double>(mask.dim(axis))));
    coordinates.push_back(Where(IsBelow(positions, 0), positions, coordinate));
  }
  return coordinates;
}

std::optional<Literal> KnownElements(Tensor x) {
  if (x.value() == nullptr) return std::nullopt;
  ConstantCopier copier;
  const Tensor copy = copier.Copy(x.value());
  if (!copy) return std::nullopt;
  copy.builder().Output("x", copy);
  if (!copy.builder().status().ok()) return std::nullopt;
  absl::StatusOr<Evaluation> evaluation = Interpret(copy.builder().graph(), {});
  return evaluation.ok() ? std::optional(std::move(evaluation->outputs["x"])) : std::nullopt;
}

Tensor Updated(Tensor base, Tensor updates, Tensor indices, int axis, std::string_view reduce,
               bool include_self) {
  if (reduce.empty()) return ScatterSet(base, Converted(updates, base.dtype()), indices, axis);
  base = Converted(base, ForArithmetic(base.dtype()));
  updates = BroadcastTo(Converted(updates, base.dtype()), ShapeWith(base, axis, indices.dim(axis)));
  const bool sums = reduce == "sum" || reduce == "add";
  if (sums && include_self) return base + Scatter(updates, indices, axis, base.shape());

  const Shape lists = ShapeWith(indices, axis, base.dim(axis));
  if (include_self) {
    // Each element becomes one more update of itself, so that ties share their gradient equally.
    updates = Concat({base, updates}, axis);
    indices = Concat({BroadcastTo(IotaAlong(base, axis), lists), indices}, axis);
  }
  const Tensor counts =
      Scatter(Filled(base.builder(), I32(indices.shape()), 1), indices, axis, lists);
  Tensor reduced;
  if (sums || reduce == "mean") {
    reduced = Scatter(updates, indices, axis, base.shape());
    const Tensor terms = Cast(Maximum(counts, ScalarLike(counts, 1)), base.dtype());
    if (!sums) reduced = IsFloat(base.dtype()) ? reduced / terms : FloorDivide(reduced, terms);
  } else if (reduce == "amax" || reduce == "amin") {
    reduced = Scatter(updates, indices, axis, base.shape(),
                      reduce == "amax" ? Reduction::kMax : Reduction::kMin);
  } else if ((reduce == "prod" || reduce == "multiply") && IsFloat(base.dtype())) {
    reduced = ScatteredProduct(updates, indices, axis, base.shape());
  } else {
    return base.builder().Fail(InvalidArgument("with this reduction on this type"));
  }
  return Where(IsAbove(counts, 0), reduced, base);
}

}  // namespace weft::trainer
