#include "runtime/cuda/layers/rotary.h"
#include "runtime/cuda/layers/tile.cuh"

namespace weft::runtime::cuda {
namespace {

constexpr int kThreads = 256;

// A thread rotates N elements of the low half of a head with their partners in the high half.
template <typename T, int N>
__global__ void __launch_bounds__(kThreads)
    RotaryKernel(RotaryShape shape, int64_t pairs, const T* x, const float* __restrict__ cos,
                 const float* __restrict__ sin, float direction, T* y) {
  for (int64_t pair = GridThread() * N; pair < pairs; pair += GridThreads() * N) {
    const int64_t head = pair / shape.half;
    const int64_t lane = pair - (head * shape.half);
    const int64_t low = (head * 2 * shape.half) + lane;
    const int64_t angle = (head / shape.heads % shape.length * shape.half) + lane;
    float a[N];
    float b[N];
    float cosines[N];
    float sines[N];
    LoadLanes<N>(x + low, a);
    LoadLanes<N>(x + low + shape.half, b);
    LoadLanes<N>(cos + angle, cosines);
    LoadLanes<N>(sin + angle, sines);
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const float sine = sines[i] * direction;
      const float turned = (a[i] * cosines[i]) - (b[i] * sine);
      b[i] = (b[i] * cosines[i]) + (a[i] * sine);
      a[i] = turned;
    }
    StoreLanes<N>(y + low, a);
    StoreLanes<N>(y + low + shape.half, b);
  }
}

}  // namespace

cudaError_t LaunchRotary(cudaStream_t stream, const RotaryShape& shape, const void* x,
                         const float* cos, const float* sin, bool inverse, void* y) {
  const int64_t pairs = shape.batch * shape.length * shape.heads * shape.half;
  return WithLanes(shape.element, shape.half, [&]<typename T, int N>() {
    return Launch(RotaryKernel<T, N>, {dim3(BlocksFor(pairs, kThreads * N)), dim3(kThreads)},
                  stream, shape, pairs, static_cast<const T*>(x), cos, sin, inverse ? -1.0F : 1.0F,
                  static_cast<T*>(y));
  });
}

}  // namespace weft::runtime::cuda
