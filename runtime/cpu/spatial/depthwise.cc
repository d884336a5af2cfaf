#include "runtime/cpu/spatial/depthwise.h"

#include <algorithm>
#include <cstdint>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/cpu/spatial/depthwise.cc"
#include "hwy/foreach_target.h"  // Must precede the other Highway headers.
#include "hwy/highway.h"
#include "runtime/cpu/math/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace weft::runtime::HWY_NAMESPACE {
namespace {

// A line is the positions along the last axis. This adds what one line of dy and one of x give to
// the sums of one line of the window.
template <typename T>
void AddLine(const autograd::ConvolutionShape& shape, int64_t pitch, const T* dy, const T* x,
             float* sums) {
  const int64_t stride = shape.stride[2];
  for (int64_t place = 0; place < shape.window[2]; ++place, sums += shape.groups) {
    // Position i of dy meets position i * stride + shift of x.
    const int64_t shift = place * shape.dilation[2] - shape.padding[2];
    const int64_t begin = CeilDiv(std::max<int64_t>(-shift, 0), stride);
    const int64_t end = std::min(CeilDiv(shape.x[2] - shift, stride), shape.y[2]);
    ForEachChunk(0, shape.groups, [&](auto chunk) WEFT_SIMD {
      const auto add = [&](int64_t i, Floats sum) WEFT_SIMD {
        return hn::MulAdd(chunk.Load(dy + i * pitch), chunk.Load(x + (i * stride + shift) * pitch),
                          sum);
      };
      // Two independent sums hide some of the latency of an addition.
      Floats even = Zeros();
      Floats odd = Zeros();
      int64_t i = begin;
      for (; i + 1 < end; i += 2) {
        even = add(i, even);
        odd = add(i + 1, odd);
      }
      if (i < end) even = add(i, even);
      chunk.Store(hn::Add(chunk.Load(sums), hn::Add(even, odd)), sums);
    });
  }
}

void AddAllLines(const autograd::ConvolutionShape& shape, int64_t pitch, ConstFloatPointer gradient,
                 ConstFloatPointer input, float* sums) {
  const auto read = [&](int axis, int64_t position, int64_t place) {
    return position * shape.stride[axis] - shape.padding[axis] + place * shape.dilation[axis];
  };
  gradient.Visit([&](const auto* dy) HWY_ATTR {
    for (int64_t line = 0; line < shape.batch * shape.y[0] * shape.y[1]; ++line) {
      const int64_t image = line / shape.y[1] / shape.y[0];
      for (int64_t place = 0; place < shape.window[0] * shape.window[1]; ++place) {
        const int64_t depth = read(0, line / shape.y[1] % shape.y[0], place / shape.window[1]);
        const int64_t height = read(1, line % shape.y[1], place % shape.window[1]);
        if (depth < 0 || depth >= shape.x[0] || height < 0 || height >= shape.x[1]) continue;
        const int64_t x_line = (image * shape.x[0] + depth) * shape.x[1] + height;
        AddLine(shape, pitch, dy + line * shape.y[2] * pitch,
                input.Like(dy) + x_line * shape.x[2] * pitch,
                sums + place * shape.window[2] * shape.groups);
      }
    }
  });
}

}  // namespace
}  // namespace weft::runtime::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace weft::runtime {

HWY_EXPORT(AddAllLines);

void AddDepthwiseWeightGrad(const autograd::ConvolutionShape& shape, int64_t pitch,
                            ConstFloatPointer dy, ConstFloatPointer x, float* sums) {
  HWY_DYNAMIC_DISPATCH(AddAllLines)(shape, pitch, dy, x, sums);
}

}  // namespace weft::runtime
#endif
