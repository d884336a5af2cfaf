// Small kernels, right and wrong, for the emulator's tests.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>

namespace weft::runtime::cuda {

// y += x, for each thread of the launch.
cudaError_t LaunchAdd(cudaStream_t stream, dim3 grid, dim3 block, const float* x, float* y);

// Reverses `count` values through the start of the dynamic shared memory.
cudaError_t LaunchReverse(cudaStream_t stream, int count, size_t shared_bytes, float* values);

// Each element becomes the sum of its row plus the row's maximum.
cudaError_t LaunchSumPlusMax(cudaStream_t stream, int rows, int columns, float* values);

// Writes four values for each lane of a warp: three shuffles of its number, and a ballot.
cudaError_t LaunchExchange(cudaStream_t stream, unsigned* out);

// Rounds eight values to bfloat16.
cudaError_t LaunchRoundPack(cudaStream_t stream, float* values);

enum class Mistake {
  kBarrierInBranch,
  kTwoBarriers,
  kLaneOutsideMask,
  kMasksDiffer,
  kUnwrittenShared,
};

// Two blocks of 64 threads, which may write a value each.
cudaError_t LaunchMistake(cudaStream_t stream, Mistake mistake, float* out);

}  // namespace weft::runtime::cuda
