// cuDNN's convolution. All three tensors have one type, and their channels last: the weight is
// [outputs, window..., inputs].
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <memory>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "runtime/cuda/spatial/convolution.h"

namespace weft::runtime::cuda {

class CudnnConvolution {
 public:
  virtual ~CudnnConvolution() = default;

  virtual int64_t workspace_bytes() const = 0;
  // Only enqueues, and gives the same bits every time.
  virtual absl::Status Run(cudaStream_t stream, const ConvolutionTensors& tensors,
                           void* workspace) const = 0;
};

// For the current device, and a problem with no empty tensor. The build decides what this calls:
// NVIDIA's library, a fake, or a stub that returns an error.
absl::StatusOr<std::shared_ptr<const CudnnConvolution>> PlanWithCudnn(
    const ConvolutionProblem& problem, int64_t workspace_limit);

}  // namespace weft::runtime::cuda
