#include <numeric>

#include "autograd/base/random.h"
#include "runtime/cuda/layers/column_sums.cuh"
#include "runtime/cuda/layers/random.h"

namespace weft::runtime::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kDepth = 4;
constexpr int kDropoutDepth = 2;

// A device version of StreamFromKey, whose header cannot be compiled for the device.
__device__ __forceinline__ RandomStream StreamOf(const int32_t* key, int64_t purpose) {
  const auto word = [&](int i) { return uint64_t{static_cast<uint32_t>(key[i])}; };
  return {word(0) | (word(1) << 32), word(2), static_cast<uint64_t>(purpose)};
}

__device__ __forceinline__ int64_t GlobalIndex(const ShardRuns& runs, int64_t local) {
  if (runs.num_axes == 0) return runs.first + local;
  int64_t run = local / runs.run_length;
  int64_t global = runs.first + local - (run * runs.run_length);
#pragma unroll 1
  for (int i = 0; i < runs.num_axes; ++i) {
    const RunAxis axis = runs.axes[i];
    global += run % axis.extent * axis.stride;
    run /= axis.extent;
  }
  return global;
}

__global__ void __launch_bounds__(kThreads, kResidentBlocks)
    RandomBitsKernel(ShardRuns runs, const int32_t* key, int64_t purpose, uint32_t* bits) {
  const RandomStream words = StreamOf(key, purpose);
  for (int64_t i = GridThread(); i < runs.size; i += GridThreads()) {
    bits[i] = words[GlobalIndex(runs, i)];
  }
}

// Scales or zeroes N neighbours of one run, from element `at` of the shard on.
template <int N>
__device__ __forceinline__ void Drop(const DropoutMask& mask, int64_t at, float* lanes) {
  const RandomStream words = StreamOf(mask.key, mask.purpose);
  const int64_t global = GlobalIndex(mask.runs, at);
  const float kept = mask.rate < 1 ? 1 / (1 - mask.rate) : 0;
#pragma unroll
  for (int i = 0; i < N; ++i) lanes[i] *= DropoutKeeps(words[global + i], mask.rate) ? kept : 0;
}

template <typename T, typename Y, int N>
__global__ void __launch_bounds__(kThreads, kResidentBlocks)
    DropoutKernel(DropoutMask mask, const T* x, const Y* residual, Y* y) {
  Tile<N, kDropoutDepth> tile;
  const int64_t size = mask.runs.size;
  const int64_t span = tile.Span();
  for (int64_t at = blockIdx.x * span; at < size; at += gridDim.x * span) {
    Tile<N, kDropoutDepth> addend = {};
    tile.Load(x + at, size - at);
    if (residual != nullptr) addend.Load(residual + at, size - at);
#pragma unroll
    for (int i = 0; i < tile.kSize; i += N) Drop<N>(mask, at + tile.Offset(i), tile.values + i);
    tile.ForEach([&](int i) { tile[i] += addend[i]; });
    tile.Store(y + at, size - at);
  }
}

// The terms of a column sum of y. Computing them also stores y.
template <typename T, int N>
struct DropoutTerms {
  static constexpr int kUnroll = 1;

  __device__ __forceinline__ void operator()(int64_t /*row*/, int64_t at, float (&terms)[N]) const {
    LoadLanes<N>(x + at, terms);
    Drop<N>(mask, at, terms);
    StoreLanes<N>(y + at, terms);
  }

  DropoutMask mask;
  const T* x;
  T* y;
};

}  // namespace

cudaError_t LaunchRandomBits(cudaStream_t stream, const ShardRuns& runs, const int32_t* key,
                             int64_t purpose, uint32_t* bits) {
  return Launch(RandomBitsKernel, {dim3(BlocksFor(runs.size, kThreads * kDepth)), dim3(kThreads)},
                stream, runs, key, purpose, bits);
}

cudaError_t LaunchDropout(cudaStream_t stream, const DropoutMask& mask, Element element,
                          const void* x, bool wide, const void* residual, void* y) {
  return WithLanes(element, mask.runs.run_length, [&]<typename T, int N>() {
    const auto launch = [&]<typename Y>(Y* typed) {
      const dim3 grid(BlocksFor(mask.runs.size, kThreads * kDropoutDepth * N));
      return Launch(DropoutKernel<T, Y, N>, {grid, dim3(kThreads)}, stream, mask,
                    static_cast<const T*>(x), static_cast<const Y*>(residual), typed);
    };
    return wide ? launch(static_cast<float*>(y)) : launch(static_cast<T*>(y));
  });
}

cudaError_t LaunchDropoutAndSum(cudaStream_t stream, const DropoutMask& mask, Element element,
                                const void* x, void* y, const ColumnSums& sums) {
  return WithLanes(element, std::gcd(mask.runs.run_length, sums.width), [&]<typename T, int N>() {
    const DropoutTerms<T, N> terms = {mask, static_cast<const T*>(x), static_cast<T*>(y)};
    return LaunchColumnSums<N>(stream, sums, terms);
  });
}

}  // namespace weft::runtime::cuda
