#include "autograd/base/random.h"
#include "runtime/cuda/layers/random.h"
#include "runtime/cuda/layers/tile.cuh"

namespace weft::runtime::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kDepth = 4;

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

template <typename T, int N>
__global__ void __launch_bounds__(kThreads, kResidentBlocks)
    DropoutKernel(ShardRuns runs, const int32_t* key, int64_t purpose, float rate, float kept,
                  const T* x, T* y) {
  const RandomStream words = StreamOf(key, purpose);
  Tile<N, kDepth> tile;
  const int64_t span = tile.Span();
  for (int64_t at = blockIdx.x * span; at < runs.size; at += gridDim.x * span) {
    tile.Load(x + at, runs.size - at);
    int64_t global = 0;
    tile.ForEach([&](int i) {
      global = i % N == 0 ? GlobalIndex(runs, at + tile.Offset(i)) : global + 1;
      tile[i] *= DropoutKeeps(words[global], rate) ? kept : 0;
    });
    tile.Store(y + at, runs.size - at);
  }
}

}  // namespace

cudaError_t LaunchRandomBits(cudaStream_t stream, const ShardRuns& runs, const int32_t* key,
                             int64_t purpose, uint32_t* bits) {
  return Launch(RandomBitsKernel, {dim3(BlocksFor(runs.size, kThreads * kDepth)), dim3(kThreads)},
                stream, runs, key, purpose, bits);
}

cudaError_t LaunchDropout(cudaStream_t stream, Element element, const ShardRuns& runs,
                          const int32_t* key, int64_t purpose, float rate, const void* x, void* y) {
  const float kept = rate < 1 ? 1 / (1 - rate) : 0;
  return WithLanes(element, runs.run_length, [&]<typename T, int N>() {
    return Launch(DropoutKernel<T, N>,
                  {dim3(BlocksFor(runs.size, kThreads * kDepth * N)), dim3(kThreads)}, stream, runs,
                  key, purpose, rate, kept, static_cast<const T*>(x), static_cast<T*>(y));
  });
}

}  // namespace weft::runtime::cuda
