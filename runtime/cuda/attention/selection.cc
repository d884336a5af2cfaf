#include "runtime/cuda/attention/selection.h"

#include <array>
#include <map>
#include <tuple>

#include "autograd/base/status.h"
#include "runtime/cuda/attention/fallback.h"
#include "runtime/cuda/attention/self_check.h"
#include "runtime/cuda/kernel.h"

namespace weft::cuda {

absl::StatusOr<std::shared_ptr<const CudnnChoice>> CudnnChoice::For(
    cudaStream_t stream, Direction direction, const AttentionProblem& problem) {
  using Key = std::tuple<int, Direction, std::array<int64_t, 5>, float>;
  static std::mutex mutex;
  static auto* const kChoices = new std::map<Key, std::weak_ptr<CudnnChoice>>;
  int device = 0;
  WEFT_RETURN_IF_ERROR(ToStatus(cudaGetDevice(&device)));
  const Key key = {
      device,
      direction,
      {problem.batch, problem.queries, problem.key_heads, problem.group, problem.head_dim},
      problem.scale};
  std::shared_ptr<CudnnChoice> choice;
  {
    const std::scoped_lock lock(mutex);
    choice = (*kChoices)[key].lock();
    if (choice == nullptr) (*kChoices)[key] = choice = std::make_shared<CudnnChoice>();
  }
  std::call_once(choice->decided_, [&] {
    const absl::Status status = choice->TryCudnn(stream, direction, problem);
    if (status.ok()) return;
    ReportFallback(status);
    cudaGetLastError();  // Clear the error, so that the next launch does not report it.
  });
  return choice;
}

absl::Status CudnnChoice::TryCudnn(cudaStream_t stream, Direction direction,
                                   const AttentionProblem& problem) {
  WEFT_RETURN_IF_ERROR(CheckCudnn(stream, direction, problem));
  const AttentionProblem part = FusedAttention::PartOf(direction, problem);
  WEFT_ASSIGN_OR_RETURN(fused_, FusedAttention::Create(direction, part, problem.batch));
  return absl::OkStatus();
}

}  // namespace weft::cuda
