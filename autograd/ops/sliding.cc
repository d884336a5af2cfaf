// What convolution and pooling share: the order of their axes, and windows that slide along them.
#include "autograd/ops/convolution.h"
#include "autograd/ops/support.h"

namespace weft::autograd {

int64_t SlidingAxis::CountWindows(int64_t extent, bool ceil_mode) const {
  const int64_t room = extent + 2 * padding - reach() + (ceil_mode ? stride - 1 : 0);
  if (room < 0) return 0;
  const int64_t count = room / stride + 1;
  // In ceil mode the last window must still start before the far padding.
  return ceil_mode && (count - 1) * stride >= extent + padding ? count - 1 : count;
}

absl::StatusOr<std::vector<SlidingAxis>> SlidingAxes(int rank, const Shape& window,
                                                     const Sliding& sliding) {
  const int count = rank - 2;
  if (count < 1 || count > kPositionAxes)
    return InvalidArgument("it takes a batch, one to three axes of positions, and channels");
  std::vector<SlidingAxis> axes(count);
  const auto fill = [&](std::string_view name, const Shape& list, int64_t SlidingAxis::* field,
                        int64_t least) -> absl::Status {
    // This keeps every product of two of them far from overflow.
    constexpr int64_t kLargest = 1 << 24;
    if (list.size() != 1 && std::ssize(list) != count)
      return InvalidArgument("the ", name, " ", ShapeToString(list), " needs ", count, " numbers");
    for (int i = 0; i < count; ++i) {
      const int64_t number = axes[i].*field = list[list.size() == 1 ? 0 : i];
      if (number < least || number > kLargest)
        return InvalidArgument("the ", name, " must be from ", least, " to ", kLargest, ", not ",
                               number);
    }
    return absl::OkStatus();
  };
  WEFT_RETURN_IF_ERROR(fill("window", window, &SlidingAxis::window, 1));
  WEFT_RETURN_IF_ERROR(fill("stride", sliding.stride, &SlidingAxis::stride, 1));
  WEFT_RETURN_IF_ERROR(fill("padding", sliding.padding, &SlidingAxis::padding, 0));
  WEFT_RETURN_IF_ERROR(fill("dilation", sliding.dilation, &SlidingAxis::dilation, 1));
  return axes;
}

Sliding SlidingOf(const Node& node) {
  return {node.attr<Shape>("stride"), node.attr<Shape>("padding"), node.attr<Shape>("dilation")};
}

}  // namespace weft::autograd

namespace weft {

Tensor ChannelsLast(Tensor x) {
  return x.rank() <= 2 ? x : Transpose(x, Join({0}, AxisRange(2, x.rank()), {1}));
}

Tensor ChannelsFirst(Tensor x) {
  return x.rank() <= 2 ? x : Transpose(x, Join({0, x.rank() - 1}, AxisRange(1, x.rank() - 1)));
}

}  // namespace weft
