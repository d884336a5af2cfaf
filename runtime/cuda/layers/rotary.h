// Rotary position embedding. Its gradient is the inverse rotation.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

#include "runtime/cuda/device/types.h"

namespace weft::runtime::cuda {

// x is [batch, length, heads, 2 * half], and the tables are [length, half].
struct RotaryShape {
  Element element;
  int64_t batch;
  int64_t length;
  int64_t heads;
  int64_t half;
};

// `y` may be `x`.
cudaError_t LaunchRotary(cudaStream_t stream, const RotaryShape& shape, const void* x,
                         const float* cos, const float* sin, bool inverse, void* y);

}  // namespace weft::runtime::cuda
