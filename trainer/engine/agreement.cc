#include "trainer/engine/agreement.h"

#include <algorithm>
#include <numeric>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "autograd/base/status.h"
#include "runtime/plan/plan.h"
#include "trainer/engine/device.h"

namespace weft {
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
absl::StatusOr<std::string> SettleDevice(EngineOptions& options, const Mesh& mesh) {
  const absl::StatusOr<GpuOffer> gpus =
      options.device == DeviceKind::kCpu ? absl::NotFoundError("") : FindGpus(options, mesh);
  if (options.device == DeviceKind::kCuda && !gpus.ok()) {
    absl::Status refusal = InvalidArgument("device is \"cuda\", but ", gpus.status().message());
    if (options.communicator != nullptr) options.communicator->Abort(refusal);
    return refusal;
  }
  WEFT_ASSIGN_OR_RETURN(const int64_t all_have_gpus,
                        LeastOverProcesses(options.communicator, gpus.ok() ? 1 : 0));
  options.device = all_have_gpus != 0 ? DeviceKind::kCuda : DeviceKind::kCpu;
  if (all_have_gpus != 0) return absl::StrCat("cuda (", gpus->name, ")");
  if (absl::IsNotFound(gpus.status())) return "cpu";
  return absl::StrCat(
      "cpu (", gpus.ok() ? "another process has no usable GPU" : gpus.status().message(), ")");
}

}  // namespace

absl::StatusOr<Agreement> AgreeOnResources(EngineOptions options, const Mesh& mesh) {
  WEFT_ASSIGN_OR_RETURN(std::string device, SettleDevice(options, mesh));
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

}  // namespace weft
