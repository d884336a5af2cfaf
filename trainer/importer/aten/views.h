// In PyTorch a view shares memory with its base, so that a write to either shows in both. Weft's
// values never change, so a view is a pair of functions: one reads it from the base's latest value,
// and one gives the base's value after a write to it.
#pragma once

#include <cstdint>
#include <functional>

#include "autograd/base/types.h"
#include "autograd/ir/builder.h"

namespace weft::trainer {

struct View {
  std::function<Tensor(Tensor base)> read;
  // Unset if the view cannot be written, as when it repeats elements.
  std::function<Tensor(Tensor base, Tensor written)> write;
  // Whether the op returns its operand itself. That keeps its gradient even under no_grad.
  bool is_base = false;
};

View WholeView();
View BaseItself();
View ReshapedView(Shape shape);
// `permutation` must be valid: it is not checked.
View PermutedView(Shape permutation);
View SlicedView(int axis, int64_t begin, int64_t end, int64_t step = 1);
View SelectedView(int axis, int64_t index);
// It shares the base's values, but not its gradient.
View DetachedView();

// The value of `written`, whose gradient goes to `old`, as after a write that autograd does not
// see.
Tensor WithGradientOf(Tensor old, Tensor written);

}  // namespace weft::trainer
