// Max pooling and resampling. A thread gathers what one element of the result is made from, so
// neither gradient needs atomics.
#pragma once

#include <cuda_runtime_api.h>

#include <array>
#include <cstdint>

#include "runtime/cuda/device/types.h"

namespace weft::runtime::cuda {

// The operand's positions that one position of the result is made from, along one axis.
struct PoolSpan {
  int32_t first;
  int32_t count;
};

struct PoolProblem {
  struct Axis {
    int32_t operand_extent;
    int32_t result_extent;
    int32_t step;
    int32_t first_span;  // Of this axis, in the table of all the spans.
  };

  Element element;
  int64_t size;  // Of the result.
  int64_t channels;
  std::array<Axis, 3> axes;
};

cudaError_t LaunchMaxPool(cudaStream_t stream, const PoolProblem& problem, const PoolSpan* spans,
                          const void* x, void* maxima, int32_t* positions);
cudaError_t LaunchMaxPoolGrad(cudaStream_t stream, const PoolProblem& problem,
                              const PoolSpan* spans, const void* dy, const int32_t* positions,
                              void* dx);

struct DeviceTap {
  int64_t from;
  float weight;
};

// From [outer, extent, inner] to [outer, size, inner]. Element i sums the taps from starts[i] up to
// starts[i + 1].
struct ResampleProblem {
  Element element;
  int64_t outer, extent, size, inner;
};

cudaError_t LaunchResample(cudaStream_t stream, const ResampleProblem& problem,
                           const int64_t* starts, const DeviceTap* taps, const void* x, void* y);

}  // namespace weft::runtime::cuda
