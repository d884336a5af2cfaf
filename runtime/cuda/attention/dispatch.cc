#include "runtime/cuda/attention/dispatch.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <optional>
#include <tuple>
#include <utility>

#include "absl/status/statusor.h"
#include "autograd/base/status.h"
#include "runtime/cuda/attention/fallback.h"
#include "runtime/cuda/attention/self_check.h"
#include "runtime/cuda/attention/tensor_tiles/launch.h"
#include "runtime/cuda/attention/tiled.h"
#include "runtime/cuda/kernel.h"

namespace weft::runtime::cuda {

// The outcome of planning and checking cuDNN. That takes seconds, so all the nodes that have the
// same problem on one device share it.
struct CudnnChoice {
  std::once_flag decided;
  std::optional<FusedAttention> fused;  // Absent if Weft's own kernels must do the work.
};

namespace {

// A problem on one device.
using CheckKey = std::tuple<int, Direction, AttentionProblem>;

// Assumes that cuDNN is installed. If it is not, trying to load it gives the better message.
absl::StatusOr<GpuTraits> TraitsOfGpu(int device) {
  GpuTraits gpu;
  WEFT_RETURN_IF_ERROR(ToStatus(cudaDeviceGetAttribute(&gpu.compute_capability_major,
                                                       cudaDevAttrComputeCapabilityMajor, device)));
  return gpu;
}

void FallBack(const absl::Status& cause) {
  ReportFallback(cause);
  cudaGetLastError();  // Clear the error, so that the next launch does not report it.
}

absl::StatusOr<FusedAttention> TryCudnn(cudaStream_t stream, Direction direction,
                                        const AttentionProblem& problem) {
  WEFT_RETURN_IF_ERROR(CheckCudnn(stream, direction, problem));
  return FusedAttention::Create(direction, FusedAttention::PartOf(direction, problem),
                                problem.batch);
}

std::shared_ptr<const CudnnChoice> ChooseCudnn(cudaStream_t stream, const CheckKey& key) {
  static std::mutex mutex;
  static auto* const kChoices = new std::map<CheckKey, std::weak_ptr<CudnnChoice>>;
  std::shared_ptr<CudnnChoice> choice;
  {
    const std::scoped_lock lock(mutex);
    choice = (*kChoices)[key].lock();
    if (choice == nullptr) (*kChoices)[key] = choice = std::make_shared<CudnnChoice>();
  }
  std::call_once(choice->decided, [&] {
    absl::StatusOr<FusedAttention> fused = TryCudnn(stream, std::get<1>(key), std::get<2>(key));
    if (!fused.ok()) return FallBack(fused.status());
    choice->fused = *std::move(fused);
  });
  return choice;
}

// Checks the tensor-core kernels on a trial problem. The verdict is cached for the life of the
// process.
absl::Status VerdictOnTensorTiles(cudaStream_t stream, const CheckKey& trial) {
  struct Verdict {
    std::once_flag reached;
    absl::Status status;
  };
  static std::mutex mutex;
  static auto* const kVerdicts = new std::map<CheckKey, Verdict>;
  std::unique_lock lock(mutex);
  Verdict& verdict = (*kVerdicts)[trial];
  lock.unlock();
  std::call_once(verdict.reached, [&] {
    verdict.status = CheckTensorTiles(stream, std::get<1>(trial), std::get<2>(trial));
  });
  return verdict.status;
}

}  // namespace

AttentionDispatch::AttentionDispatch(Direction direction, const AttentionProblem& problem,
                                     const AttentionTraits& traits, std::string_view kernel)
    : direction_(direction),
      problem_(problem),
      traits_(traits),
      // The kernel was chosen for the largest shard. This rank's may not suit cuDNN, as when it is
      // empty.
      tries_cudnn_(kernel == kCudnnKernel && WhyUnsuitedToCudnn(traits).empty()),
      on_tensor_tiles_(kernel != kFloatTilesKernel) {}

int64_t AttentionDispatch::workspace_bytes() const {
  int64_t bytes = direction_ == Direction::kBackward ? problem_.rows() * 4 : 0;
  if (on_tensor_tiles_) bytes = std::max(bytes, tensor_tiles::WorkspaceBytes(direction_, problem_));
  if (tries_cudnn_) {
    const AttentionProblem part = FusedAttention::PartOf(direction_, problem_);
    bytes = std::max(bytes, FusedAttention::WorkspaceBytes(direction_, part));
  }
  return bytes;
}

absl::Status AttentionDispatch::Load(cudaStream_t stream) {
  int device = 0;
  WEFT_RETURN_IF_ERROR(ToStatus(cudaGetDevice(&device)));
  if (WhyUnsuitedToCudnn(traits_).empty()) {
    WEFT_ASSIGN_OR_RETURN(const GpuTraits gpu, TraitsOfGpu(device));
    if (const std::string_view limit = WhyBeyondCudnn(traits_, gpu); !limit.empty()) {
      ReportFallback(absl::UnimplementedError(limit));
    } else if (tries_cudnn_) {
      cudnn_ = ChooseCudnn(stream, {device, direction_, problem_});
    }
  }
  if (fused() != nullptr || !on_tensor_tiles_) return absl::OkStatus();
  const absl::Status verdict =
      VerdictOnTensorTiles(stream, {device, direction_, TensorTilesTrial(problem_)});
  on_tensor_tiles_ = verdict.ok();
  if (!verdict.ok()) FallBack(verdict);
  return absl::OkStatus();
}

const FusedAttention* AttentionDispatch::fused() const {
  return cudnn_ && cudnn_->fused ? &*cudnn_->fused : nullptr;
}

absl::Status AttentionDispatch::Run(cudaStream_t stream, const AttentionTensors& x,
                                    std::byte* workspace) const {
  if (fused() != nullptr) return fused()->Run(stream, x, workspace);
  if (on_tensor_tiles_) {
    return ToStatus(tensor_tiles::LaunchPass(stream, direction_, problem_, x, workspace));
  }
  if (direction_ == Direction::kForward) return ToStatus(LaunchAttention(stream, problem_, x));
  return ToStatus(LaunchAttentionGrad(stream, problem_, x, reinterpret_cast<float*>(workspace)));
}

}  // namespace weft::runtime::cuda
