// PyTorch's images have their channels first, and Weft's ops take them last. Each lowering moves
// the axis there and back, and "sink-transposes" then cancels the moves between neighbours.
#pragma once

#include "autograd/ir/builder.h"
#include "autograd/ops/convolution.h"
#include "autograd/ops/ops.h"
#include "trainer/importer/aten/call.h"

namespace weft::trainer {

// The first argument of an op on `axes` axes of positions, whose batch axis is optional.
class Images {
 public:
  Images(AtenCall& c, int64_t axes) : given_(c.Float()), has_batch_(given_.rank() != axes + 1) {
    if (has_batch_ && given_.rank() != axes + 2) c.Refuse("on a tensor with other axes");
  }

  // [batch, positions..., channels].
  Tensor ForWeft() const { return ChannelsLast(has_batch_ ? given_ : Unsqueeze(given_, 0)); }

  // A result, with the axes that the argument had.
  Tensor ForPyTorch(Tensor y) const {
    y = ChannelsFirst(y);
    return has_batch_ ? y : Reshape(y, ShapeView(y.shape()).subspan(y.rank() > 0 ? 1 : 0));
  }

 private:
  Tensor given_;
  bool has_batch_;
};

inline Sliding SlidingArguments(AtenCall& c, const Shape& usual_stride) {
  return {c.Ints("stride", usual_stride), c.Ints("padding", {0}), c.Ints("dilation", {1})};
}

}  // namespace weft::trainer
