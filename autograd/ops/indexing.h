// Ops that pick, place, accumulate and order elements along one axis. Four are primitives: gather,
// scatter, cumsum and argsort. The others are written in those, so every other axis can stay split.
//
// Indices are i32. One that is out of range, as any negative one is, reads zero and writes nothing.
#pragma once

#include <cstdint>
#include <optional>

#include "absl/functional/function_ref.h"
#include "autograd/base/types.h"
#include "autograd/ir/builder.h"

namespace weft {

// 0, 1, ... along `axis` of `x`, as a tensor whose other axes have extent 1.
Tensor IotaAlong(Tensor x, int64_t axis);

// For axis 1: result[i, j, k] = x[i, indices[i, j, k], k]. `x` and `indices` have as many axes, and
// are broadcast against each other along all but `axis`.
Tensor Gather(Tensor x, Tensor indices, int64_t axis);
// NumPy's take: the axes of `indices` stand in the place of `axis`.
Tensor Take(Tensor x, Tensor indices, int64_t axis);

// The transpose of a gather from a tensor of `shape`. Each element is the sum, maximum or minimum
// of the updates whose index names it, or that reduction's identity if none does. `indices` has as
// many axes as `updates`, and is broadcast to it.
Tensor Scatter(Tensor updates, Tensor indices, int64_t axis, ShapeView shape,
               Reduction reduction = Reduction::kSum);
// `base`, with the elements that `indices` names replaced. Of several updates of one, the last
// wins.
Tensor ScatterSet(Tensor base, Tensor updates, Tensor indices, int64_t axis);

Tensor Flip(Tensor x, int64_t axis);
// Moves each element `shift` places up, and those that pass the end to the start.
Tensor Roll(Tensor x, int64_t axis, int64_t shift);

// What stands before and after a b c: 0 0 | a b c | 0 0, then c b | b a, a a | c c and b c | a b.
enum class PadMode : uint8_t { kConstant, kReflect, kReplicate, kCircular };
// A negative amount cuts elements off.
Tensor Pad(Tensor x, int64_t axis, int64_t before, int64_t after, PadMode mode = PadMode::kConstant,
           double value = 0);

// Each element plus all those before it, or with `reverse` all those after it.
Tensor CumSum(Tensor x, int64_t axis, bool reverse = false);
// The same for any associative `combine(earlier, later)`, in a logarithmic number of steps.
Tensor Scan(Tensor x, int64_t axis, absl::FunctionRef<Tensor(Tensor, Tensor)> combine);
// The product along `axis`, which is kept. Its gradient is right at zeros too.
Tensor Prod(Tensor x, int64_t axis);

// The indices that sort `x`, or the first `count` of them. Equal elements keep their order in both
// directions, and NaN counts as the largest.
Tensor ArgSort(Tensor x, int64_t axis, bool descending = false,
               std::optional<int64_t> count = std::nullopt);
// The first index of the extreme, or of a NaN, with `axis` kept.
Tensor ArgMax(Tensor x, int64_t axis);
Tensor ArgMin(Tensor x, int64_t axis);

struct Selection {
  Tensor values;
  Tensor indices;
};
// The `k` largest elements or the `k` smallest, best first. Of equal ones, the first come first.
Selection TopK(Tensor x, int64_t axis, int64_t k, bool largest = true);

// For references and kernels: an array as [outer, length, inner], which is outer * inner lines
// along one axis.
struct AxisLines {
  AxisLines(ShapeView shape, int axis)
      : outer(NumElements(shape.first(axis))),
        length(shape[axis]),
        inner(NumElements(shape.subspan(axis + 1))) {}

  constexpr int64_t count() const { return outer * inner; }
  // The row-major index of the element at `position` of a line.
  constexpr int64_t At(int64_t line, int64_t position) const {
    return (((line / inner * length) + position) * inner) + (line % inner);
  }

  int64_t outer;
  int64_t length;
  int64_t inner;
};

// The axis of a gather, scatter, cumsum or argsort node, counted from the start.
int IndexedAxis(const Node& node);
// Of a scatter node.
Reduction ScatterReduction(const Node& node);

}  // namespace weft
