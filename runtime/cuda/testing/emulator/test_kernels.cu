#include "runtime/cuda/device/device.cuh"
#include "runtime/cuda/testing/emulator/test_kernels.h"

namespace weft::runtime::cuda {
namespace {

__global__ void Add(const float* x, float* y) {
  const unsigned block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  const unsigned thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
  const unsigned i = block * blockDim.x * blockDim.y * blockDim.z + thread;
  y[i] += x[i];
}

__global__ void Reverse(float* values) {
  float* staged = DynamicShared<float>();
  staged[threadIdx.x] = values[threadIdx.x];
  __syncthreads();
  values[threadIdx.x] = staged[blockDim.x - 1 - threadIdx.x];
}

__global__ void __launch_bounds__(1024) SumPlusMax(float* values) {
  float& value = values[blockIdx.x * blockDim.x + threadIdx.x];
  const float sum = BlockSum(value);
  value = sum + BlockMax(value);
}

__global__ void Exchange(unsigned* out) {
  const unsigned lane = threadIdx.x;
  out[4 * lane] = __shfl_sync(kFullWarp, lane, 3, 8);
  out[4 * lane + 1] = __shfl_down_sync(kFullWarp, lane, 5, 16);
  out[4 * lane + 2] = __shfl_xor_sync(lane < 16 ? 0xffff : 0xffff0000, lane, 6);
  out[4 * lane + 3] = __ballot_sync(kFullWarp, lane % 4 == 0);
}

__global__ void RoundPack(float* values) {
  alignas(16) __shared__ BFloat16 rounded[8];
  float wide[8];
  for (int i = 0; i < 8; ++i) wide[i] = values[i];
  StorePack(rounded, wide);
  LoadPack(rounded, wide);
  StorePack(values, {wide[0], wide[1], wide[2], wide[3]});
  StorePack(values + 4, {wide[4], wide[5], wide[6], wide[7]});
}

__global__ void Make(Mistake mistake, float* out) {
  __shared__ float slots[64];
  switch (mistake) {
    case Mistake::kBarrierInBranch:
      if (threadIdx.x < 32) __syncthreads();
      break;
    case Mistake::kTwoBarriers:
      if (threadIdx.x < 32) __syncthreads();
      if (threadIdx.x >= 32) __syncthreads();
      break;
    case Mistake::kLaneOutsideMask:
      __syncwarp(0xffff);
      break;
    case Mistake::kMasksDiffer:
      __syncwarp(threadIdx.x == 0 ? 0b11 : kFullWarp);
      break;
    case Mistake::kUnwrittenShared:
      out[blockIdx.x * 64 + threadIdx.x] = slots[threadIdx.x];
      slots[threadIdx.x] = 1;
      break;
  }
}

}  // namespace

cudaError_t LaunchAdd(cudaStream_t stream, dim3 grid, dim3 block, const float* x, float* y) {
  return Launch(Add, {grid, block}, stream, x, y);
}

cudaError_t LaunchReverse(cudaStream_t stream, int count, size_t shared_bytes, float* values) {
  return Launch(Reverse, {1, dim3(count), shared_bytes}, stream, values);
}

cudaError_t LaunchSumPlusMax(cudaStream_t stream, int rows, int columns, float* values) {
  return Launch(SumPlusMax, {dim3(rows), dim3(columns)}, stream, values);
}

cudaError_t LaunchExchange(cudaStream_t stream, unsigned* out) {
  return Launch(Exchange, {1, kWarpSize}, stream, out);
}

cudaError_t LaunchRoundPack(cudaStream_t stream, float* values) {
  return Launch(RoundPack, {1, 1}, stream, values);
}

cudaError_t LaunchMistake(cudaStream_t stream, Mistake mistake, float* out) {
  return Launch(Make, {2, 64}, stream, mistake, out);
}

}  // namespace weft::runtime::cuda
