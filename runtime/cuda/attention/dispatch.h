// Runs one attention problem on the kernel that was chosen for it, or on the next best if that one
// fails its check on this GPU: cuDNN, then tiles on tensor cores, then tiles in float32.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>

#include "absl/status/status.h"
#include "runtime/cuda/attention/fused.h"
#include "runtime/cuda/attention/problem.h"
#include "runtime/cuda/choice/attention_choice.h"

namespace weft::runtime::cuda {

struct CudnnChoice;

class AttentionDispatch {
 public:
  // `kernel` is the name that ChooseKernel gave.
  AttentionDispatch(Direction direction, const AttentionProblem& problem,
                    const AttentionTraits& traits, std::string_view kernel);

  // Enough for whichever kernel runs. Makes no CUDA call.
  int64_t workspace_bytes() const;
  // Does the work of Kernel::load. If a kernel fails its check, this falls back to the next and
  // warns once for each cause.
  absl::Status Load(cudaStream_t stream);
  // `workspace` is aligned to kScratchAlignment.
  absl::Status Run(cudaStream_t stream, const AttentionTensors& x, std::byte* workspace) const;

 private:
  // Null unless cuDNN runs.
  const FusedAttention* fused() const;

  Direction direction_;
  AttentionProblem problem_;
  AttentionTraits traits_;
  bool tries_cudnn_;
  bool on_tensor_tiles_;
  std::shared_ptr<const CudnnChoice> cudnn_;
};

}  // namespace weft::runtime::cuda
