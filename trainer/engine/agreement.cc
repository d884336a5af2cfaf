#include "trainer/engine/agreement.h"

#include <algorithm>
#include <numeric>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "autograd/base/status.h"
#include "runtime/plan/plan.h"
#include "trainer/compiler/device.h"

namespace weft::trainer {
namespace {

absl::StatusOr<int64_t> LeastOverProcesses(Communicator* communicator, int64_t own) {
  if (communicator == nullptr) return own;
  WEFT_ASSIGN_OR_RETURN(Channel * everyone, Everyone(*communicator));
  std::vector<int64_t> all(everyone->size());
  const std::vector<int64_t> words(all.size(), sizeof(own) / sizeof(int32_t));
  WEFT_RETURN_IF_ERROR(everyone->AllGather(&own, all.data(), words, DType::kI32));
  return std::ranges::min(all);
}

// Leaves `options` with kCpu or kCuda, and returns the choice in words.
absl::StatusOr<std::string> AgreeOnDevice(EngineOptions& options, const Mesh& mesh) {
  if (absl::Status refusal = CheckGpusUsable(options, mesh); !refusal.ok()) {
    if (options.communicator != nullptr) options.communicator->Abort(refusal);
    return refusal;
  }
  const bool on_gpu = UsesGpu(options, mesh);
  WEFT_ASSIGN_OR_RETURN(const int64_t all_on_gpus,
                        LeastOverProcesses(options.communicator, on_gpu ? 1 : 0));
  WEFT_ASSIGN_OR_RETURN(const int64_t all_on_cpus,
                        LeastOverProcesses(options.communicator, on_gpu ? 0 : 1));
  if (all_on_gpus == 0 && all_on_cpus == 0) {
    return InvalidArgument(
        "some of the processes have a GPU and others have none; to run them all on the CPU, use "
        "train.device = \"cpu\"");
  }
  options.device = on_gpu ? DeviceKind::kCuda : DeviceKind::kCpu;
  if (!on_gpu) return "cpu";
  WEFT_ASSIGN_OR_RETURN(const GpuOffer gpu, FindGpus(options, mesh));
  return absl::StrCat("cuda (", gpu.name, ")");
}

}  // namespace

absl::StatusOr<Agreement> AgreeOnResources(EngineOptions options, const Mesh& mesh) {
  WEFT_ASSIGN_OR_RETURN(std::string device, AgreeOnDevice(options, mesh));
  WEFT_ASSIGN_OR_RETURN(const int64_t threads,
                        LeastOverProcesses(options.communicator, ThreadsOf(options, mesh)));
  options.threads = static_cast<int>(threads);
  const int64_t own_limit = options.memory_limit.value_or(
      std::min(MemoryLimit(options, mesh), FreeMemory(options, mesh)));
  WEFT_ASSIGN_OR_RETURN(const int64_t limit, LeastOverProcesses(options.communicator, own_limit));
  return Agreement{std::move(options), std::move(device), limit};
}

absl::StatusOr<Channel*> Everyone(Communicator& communicator) {
  std::vector<int> ranks(communicator.size());
  std::iota(ranks.begin(), ranks.end(), 0);
  return communicator.OpenChannel(kComputeStream, ranks);
}

}  // namespace weft::trainer
