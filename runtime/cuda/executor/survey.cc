#include "runtime/cuda/executor/survey.h"

#include <cuda_runtime_api.h>

#include <algorithm>
#include <cstdlib>
#include <limits>
#include <string>

#include "absl/strings/str_cat.h"
#include "autograd/base/status.h"
#include "runtime/cuda/kernel.h"
#include "runtime/cuda/nccl/library.h"
#include "runtime/cuda/products/cublaslt.h"

namespace weft::runtime::cuda {
namespace {

constexpr int kOldestArchitecture = 8;

// Left free for kernels' code, library handles and graphs, and for the buffers of about eight NCCL
// communicators. On a small GPU the two together take no more than a quarter.
constexpr int64_t kLibraryMargin = int64_t{1} << 30;
constexpr int64_t kNcclMargin = int64_t{4} << 30;

std::string VersionToString(int version) {
  return absl::StrCat(version / 1000, ".", version % 1000 / 10);
}

absl::StatusOr<int> CountGpus() {
  int count = 0;
  const cudaError_t error = cudaGetDeviceCount(&count);
  if (error == cudaErrorInsufficientDriver || error == cudaErrorStubLibrary) {
    int driver = 0;
    cudaDriverGetVersion(&driver);
    if (driver == 0 || error == cudaErrorStubLibrary)
      return absl::NotFoundError("no NVIDIA driver is installed");
    // A driver that is too old does not count its GPUs, so it does not read this variable either.
    const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
    if (visible != nullptr && (*visible == 0 || *visible == '-'))
      return absl::NotFoundError("the NVIDIA driver shows no GPU");
    return absl::FailedPreconditionError(
        absl::StrCat("the NVIDIA driver supports CUDA ", VersionToString(driver), ", but ",
                     VersionToString(CUDART_VERSION), " is needed"));
  }
  if (error == cudaErrorNoDevice || (error == cudaSuccess && count == 0))
    return absl::NotFoundError("the NVIDIA driver shows no GPU");
  WEFT_RETURN_IF_ERROR(ToStatus(error));
  return count;
}

absl::StatusOr<GpuOffer> SurveyOne(int device, int64_t margin) {
  cudaDeviceProp properties = {};
  WEFT_RETURN_IF_ERROR(ToStatus(cudaGetDeviceProperties(&properties, device)));
  if (properties.major < kOldestArchitecture) {
    return absl::FailedPreconditionError(absl::StrCat(
        "GPU ", device, " (", properties.name, ") has compute capability ", properties.major, ".",
        properties.minor, ", but ", kOldestArchitecture, ".0 or later is needed"));
  }
  size_t free = 0;
  size_t total = 0;
  WEFT_RETURN_IF_ERROR(ToStatus(cudaSetDevice(device)));
  WEFT_RETURN_IF_ERROR(ToStatus(cudaMemGetInfo(&free, &total)));
  const auto bytes = static_cast<int64_t>(free);
  return GpuOffer{properties.name, bytes - std::min(margin, bytes / 4),
                  properties.major + properties.minor / 10.0};
}

}  // namespace

int DeviceOf(int local_rank) {
  int count = 0;
  return cudaGetDeviceCount(&count) == cudaSuccess && count == 1 ? 0 : local_rank;
}

absl::StatusOr<GpuOffer> SurveyGpus(const GpuRequest& request) {
  WEFT_ASSIGN_OR_RETURN(const int count, CountGpus());
  // The launcher may give each process a single visible GPU, as `srun --gpus-per-task=1` does. If
  // it is in fact the same GPU for several, NCCL reports that.
  const bool bound =
      count == 1 && request.only_local_rank >= 0 && std::getenv("CUDA_VISIBLE_DEVICES") != nullptr;
  if (count < request.ranks_on_host && !bound) {
    return absl::FailedPreconditionError(absl::StrCat(
        "each of this host's ", request.ranks_on_host, " ranks needs a GPU of its own, but only ",
        count, count == 1 ? " is" : " are", " visible"));
  }
  GpuOffer least = {.arena_bytes = std::numeric_limits<int64_t>::max()};
  for (int rank = 0; rank < request.ranks_on_host; ++rank) {
    // Looking at another process's GPU would take memory there.
    if (request.only_local_rank >= 0 && rank != request.only_local_rank) continue;
    WEFT_ASSIGN_OR_RETURN(
        const GpuOffer offer,
        SurveyOne(DeviceOf(rank), kLibraryMargin + (request.ranks > 1 ? kNcclMargin : 0)));
    if (offer.arena_bytes < least.arena_bytes) least = offer;
  }
  absl::Status libraries = LoadCublasLt().status();
  if (request.ranks > 1) libraries.Update(LoadNccl().status());
  if (!libraries.ok()) {
    return absl::FailedPreconditionError(
        absl::StrCat(libraries.message(), " (put its folder in LD_LIBRARY_PATH, or install ",
                     "PyTorch for CUDA ", CUDART_VERSION / 1000, " for the python3 on PATH)"));
  }
  least.visible_gpus = count;
  return least;
}

}  // namespace weft::runtime::cuda
