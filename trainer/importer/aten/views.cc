#include "trainer/importer/aten/views.h"

#include <utility>

#include "autograd/ops/ops.h"
#include "trainer/importer/aten/support.h"

namespace weft::trainer {

View WholeView() {
  return {[](Tensor base) { return base; }, [](Tensor, Tensor written) { return written; }};
}

View BaseItself() { return {WholeView().read, WholeView().write, /*is_base=*/true}; }

View ReshapedView(Shape shape) {
  return {[shape = std::move(shape)](Tensor base) { return Reshape(base, shape); },
          [](Tensor base, Tensor written) { return Reshape(written, base.shape()); }};
}

View PermutedView(Shape permutation) {
  Shape inverse(permutation.size());
  for (int64_t axis = 0; axis < std::ssize(permutation); ++axis) inverse[permutation[axis]] = axis;
  return {
      [permutation = std::move(permutation)](Tensor base) { return Permuted(base, permutation); },
      [inverse](Tensor, Tensor written) { return Permuted(written, inverse); }};
}

View SlicedView(int axis, int64_t begin, int64_t end, int64_t step) {
  const auto is_whole = [=](Tensor base) {
    return begin == 0 && end == base.dim(axis) && step == 1;
  };
  return {[=](Tensor base) { return is_whole(base) ? base : Slice(base, axis, begin, end, step); },
          [=](Tensor base, Tensor written) {
            return is_whole(base) ? written : SliceScatter(base, written, axis, begin, end, step);
          }};
}

View SelectedView(int axis, int64_t index) {
  return {[=](Tensor base) { return Select(base, axis, index); },
          [=](Tensor base, Tensor written) {
            return SliceScatter(base, Unsqueeze(written, axis), axis, index, index + 1);
          }};
}

View DetachedView() {
  return {[](Tensor base) { return IsFloat(base.dtype()) ? StopGradient(base) : base; },
          WithGradientOf};
}

Tensor WithGradientOf(Tensor old, Tensor written) {
  if (!IsFloat(old.dtype())) return written;
  // This is 0, but carries the gradient of `old`. It is NaN where `old` is infinite, and is then
  // left out.
  const Tensor zero = old - StopGradient(old);
  return StopGradient(written) + WhereOrZero(Equal(zero, zero), zero);
}

}  // namespace weft::trainer
