#include "runtime/cuda/general/elements.cuh"
#include "runtime/cuda/spatial/pooling.h"

namespace weft::runtime::cuda {
namespace {

// The operand's elements that one element of the result is made from.
class WindowOfElement {
 public:
  __device__ WindowOfElement(const PoolProblem& p, const PoolSpan* spans, int64_t element) {
    const int32_t positions =
        p.axes[0].result_extent * p.axes[1].result_extent * p.axes[2].result_extent;
    const int64_t row = element / p.channels;
    int64_t image = row / positions;
    int32_t rest = position_ = static_cast<int32_t>(row - image * positions);
#pragma unroll
    for (int axis = 2; axis >= 0; --axis) {
      spans_[axis] = spans[p.axes[axis].first_span + rest % p.axes[axis].result_extent];
      rest /= p.axes[axis].result_extent;
      image *= p.axes[axis].operand_extent;
    }
    first_ = element + (image - row) * p.channels;
  }

  // Of the result's element, within its image.
  __device__ int32_t position() const { return position_; }

  // Calls visit(element, its position within the image), in order.
  template <typename Visit>
  __device__ __forceinline__ void ForEach(const PoolProblem& p, Visit visit) const {
    const auto at = [&](int axis, int32_t k) { return spans_[axis].first + k * p.axes[axis].step; };
    for (int32_t i = 0; i < spans_[0].count; ++i) {
      for (int32_t j = 0; j < spans_[1].count; ++j) {
        const int32_t line =
            (at(0, i) * p.axes[1].operand_extent + at(1, j)) * p.axes[2].operand_extent;
#pragma unroll 1
        for (int32_t k = 0; k < spans_[2].count; ++k)
          visit(first_ + (line + at(2, k)) * p.channels, line + at(2, k));
      }
    }
  }

 private:
  PoolSpan spans_[3];
  int32_t position_;
  int64_t first_;  // The same channel, at the first position of the operand's image.
};

__global__ void __launch_bounds__(kBlockThreads)
    FindMaxima(PoolProblem p, const PoolSpan* spans, const void* x, void* maxima,
               int32_t* positions) {
  for (int64_t i = FirstItem(); i < p.size; i += ItemStride()) {
    float best = -INFINITY;
    int32_t found = -1;
    WindowOfElement(p, spans, i).ForEach(p, [&](int64_t from, int32_t position) {
      const float value = LoadFloat(x, p.element, from);
      if (found < 0 || value > best || isnan(value)) {
        best = value;
        found = position;
      }
    });
    Store(maxima, p.element, i, best);
    positions[i] = found;
  }
}

__global__ void __launch_bounds__(kBlockThreads)
    SumWhereChosen(PoolProblem p, const PoolSpan* spans, const void* dy, const int32_t* positions,
                   void* dx) {
  for (int64_t i = FirstItem(); i < p.size; i += ItemStride()) {
    const WindowOfElement window(p, spans, i);
    float sum = 0;
    window.ForEach(p, [&](int64_t from, int32_t /*position*/) {
      if (positions[from] == window.position()) sum += LoadFloat(dy, p.element, from);
    });
    Store(dx, p.element, i, sum);
  }
}

__global__ void __launch_bounds__(kBlockThreads)
    SumTaps(ResampleProblem p, const int64_t* starts, const DeviceTap* taps, const void* x,
            void* y) {
  for (int64_t i = FirstItem(); i < p.outer * p.size * p.inner; i += ItemStride()) {
    const int64_t row = i / p.inner;
    const int64_t outer = row / p.size;
    const int64_t to = row - outer * p.size;
    const int64_t first = i + (outer * p.extent - row) * p.inner;
    float sum = 0;
    for (int64_t tap = starts[to]; tap < starts[to + 1]; ++tap)
      sum += taps[tap].weight * LoadFloat(x, p.element, first + taps[tap].from * p.inner);
    Store(y, p.element, i, sum);
  }
}

}  // namespace

cudaError_t LaunchMaxPool(cudaStream_t stream, const PoolProblem& problem, const PoolSpan* spans,
                          const void* x, void* maxima, int32_t* positions) {
  return Launch(FindMaxima, ThreadForEach(problem.size), stream, problem, spans, x, maxima,
                positions);
}

cudaError_t LaunchMaxPoolGrad(cudaStream_t stream, const PoolProblem& problem,
                              const PoolSpan* spans, const void* dy, const int32_t* positions,
                              void* dx) {
  return Launch(SumWhereChosen, ThreadForEach(problem.size), stream, problem, spans, dy, positions,
                dx);
}

cudaError_t LaunchResample(cudaStream_t stream, const ResampleProblem& problem,
                           const int64_t* starts, const DeviceTap* taps, const void* x, void* y) {
  return Launch(SumTaps, ThreadForEach(problem.outer * problem.size * problem.inner), stream,
                problem, starts, taps, x, y);
}

}  // namespace weft::runtime::cuda
