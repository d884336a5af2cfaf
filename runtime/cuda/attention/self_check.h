// The emulator shows nothing of cuDNN, and only a model of tensor cores. So at start-up both kinds
// of fast attention are compared with the float32 tiles, on the real GPU.
//
// The checks run on random numbers. They allocate, and synchronise the stream.
#pragma once

#include <cuda_runtime_api.h>

#include "absl/status/status.h"
#include "runtime/cuda/attention/problem.h"

namespace weft::runtime::cuda {

// On a small problem with the head size, group, scale and strides of `like`.
absl::Status CheckCudnn(cudaStream_t stream, Direction direction, const AttentionProblem& like);

// A small problem that runs the same kernels as `like`, and the same branches of the score's
// arithmetic.
AttentionProblem TensorTilesTrial(const AttentionProblem& like);
absl::Status CheckTensorTiles(cudaStream_t stream, Direction direction,
                              const AttentionProblem& trial);

}  // namespace weft::runtime::cuda
