// cuDNN cannot be emulated, so at start-up it is compared with Weft's own attention on the real
// GPU.
#pragma once

#include "absl/status/status.h"
#include "runtime/cuda/attention/cudnn.h"
#include "runtime/cuda/attention/tiled.h"

namespace weft::runtime::cuda {

// Runs both on a small random problem with the head size, group and scale of `like`. It allocates,
// and synchronises the stream.
absl::Status CheckCudnn(cudaStream_t stream, Direction direction, const AttentionProblem& like);

}  // namespace weft::runtime::cuda
