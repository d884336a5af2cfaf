// Tries cuDNN on attention that should suit it, and falls back to Weft's own kernels if that fails.
#pragma once

#include <memory>
#include <mutex>
#include <optional>

#include "absl/status/statusor.h"
#include "runtime/cuda/attention/fused.h"

namespace weft::cuda {

// The outcome of planning and checking cuDNN. That takes seconds, so all the nodes that have the
// same problem on one device share it.
class CudnnChoice {
 public:
  // For the current device. Whatever goes wrong with cuDNN is a warning, given once for each cause.
  static absl::StatusOr<std::shared_ptr<const CudnnChoice>> For(cudaStream_t stream,
                                                                Direction direction,
                                                                const AttentionProblem& problem);

  // Null if Weft's own kernels must do the work.
  const FusedAttention* fused() const { return fused_ ? &*fused_ : nullptr; }

 private:
  absl::Status TryCudnn(cudaStream_t stream, Direction direction, const AttentionProblem& problem);

  std::once_flag decided_;
  std::optional<FusedAttention> fused_;
};

}  // namespace weft::cuda
