// Shape arithmetic that ops, sharding rules and kernels share.
#pragma once

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "autograd/base/types.h"
#include "autograd/ir/graph.h"

namespace weft {

// An axis in [0, rank), from one that may count from the end.
absl::StatusOr<int> CheckAxis(int64_t axis, int rank);
// The same for an axis that has passed that check.
inline int WrapAxis(int64_t axis, int rank) {
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

absl::StatusOr<Shape> BroadcastShapes(ShapeView a, ShapeView b);
// Strides that read an array of shape `from` as if it had been broadcast to `rank` axes.
Shape BroadcastStrides(ShapeView from, size_t rank);

Shape Join(ShapeView a, ShapeView b, ShapeView c = {});
// begin, begin + 1, ..., end - 1.
Shape AxisRange(int64_t begin, int64_t end);

// Visits the elements of `shape` in order, with the dot product of each index and `strides`.
void ForEachStrided(ShapeView shape, ShapeView strides,
                    absl::FunctionRef<void(int64_t element, int64_t strided)> visit);
// Visits the elements of a window in order, with the row-major index of each in the whole tensor.
void ForEachGlobalIndex(const Window& window, ShapeView global_shape,
                        absl::FunctionRef<void(int64_t element, int64_t global)> visit);

// The operand's shape with 1 for each axis that a reduce_* node reduces.
Shape KeptShape(const Node& reduction, ShapeView operand);

// What a slice or slice_scatter node picks from its first operand, with negative bounds resolved.
struct SliceRange {
  int axis;
  int64_t begin;
  int64_t count;
  int64_t step;
};
SliceRange SliceRangeOf(const Node& node);

// The groups of axes of a matmul node, at the given operand shapes.
struct ProductShape {
  Shape batch, m, k, n;
};
ProductShape ProductShapeOf(const Node& matmul, ShapeView a, ShapeView b);

}  // namespace weft
