// This test stands in for the driver and the libraries, to make hosts that lack something.
#include "runtime/cuda/executor/survey.h"

#include <cstdlib>
#include <vector>

#include "autograd/testing/status_matchers.h"
#include "runtime/cuda/nccl/library.h"
#include "runtime/cuda/products/cublaslt.h"

namespace weft::runtime::cuda {
namespace {

constexpr int64_t kGiB = int64_t{1} << 30;

struct Host {
  struct Gpu {
    int major;
    int64_t free_bytes;
  };

  int driver = CUDART_VERSION;
  std::vector<Gpu> gpus = {{9, 80 * kGiB}, {8, 40 * kGiB}};
  bool has_cublas = true;
  bool has_nccl = true;
  int current = 0;
} host;

TEST(Survey, OffersTheLeastFreeMemoryLessAMargin) {
  host = {};
  EXPECT_EQ(SurveyGpus({})->arena_bytes, 79 * kGiB);
  EXPECT_EQ(SurveyGpus({.ranks = 2, .ranks_on_host = 2})->arena_bytes, 35 * kGiB);
  EXPECT_EQ(SurveyGpus({.ranks = 4, .ranks_on_host = 2, .only_local_rank = 0})->arena_bytes,
            75 * kGiB);
  host = {.gpus = {{8, 2 * kGiB}}};
  EXPECT_EQ(SurveyGpus({})->arena_bytes, 3 * kGiB / 2);
}

TEST(Survey, TakesTheOneGpuThatALauncherLeftAProcess) {
  host = {.gpus = {{9, 80 * kGiB}}};
  const GpuRequest fourth = {.ranks = 8, .ranks_on_host = 8, .only_local_rank = 3};
  unsetenv("CUDA_VISIBLE_DEVICES");
  EXPECT_THAT(SurveyGpus(fourth).status(), FailsWith("only 1 is visible"));
  setenv("CUDA_VISIBLE_DEVICES", "3", /*replace=*/1);
  EXPECT_EQ(SurveyGpus(fourth)->arena_bytes, 75 * kGiB);
  EXPECT_EQ(DeviceOf(3), 0);
}

TEST(Survey, AnOldDriverIsAFaultUnlessTheGpusAreHidden) {
  host = {.driver = 12040};
  unsetenv("CUDA_VISIBLE_DEVICES");
  EXPECT_EQ(SurveyGpus({}).status().code(), absl::StatusCode::kFailedPrecondition);
  setenv("CUDA_VISIBLE_DEVICES", "", /*replace=*/1);
  EXPECT_EQ(SurveyGpus({}).status().code(), absl::StatusCode::kNotFound);
}

TEST(Survey, NamesWhatIsMissing) {
  unsetenv("CUDA_VISIBLE_DEVICES");
  const auto survey = [](const Host& given, int ranks) {
    host = given;
    return SurveyGpus({.ranks = ranks, .ranks_on_host = ranks}).status();
  };
  EXPECT_EQ(survey({.driver = 0}, 1), absl::NotFoundError("no NVIDIA driver is installed"));
  EXPECT_EQ(survey({.gpus = {}}, 1), absl::NotFoundError("the NVIDIA driver shows no GPU"));
  EXPECT_THAT(survey({.driver = 12040}, 1),
              FailsWith("the NVIDIA driver supports CUDA 12.4, but 13."));
  EXPECT_THAT(survey({}, 3), FailsWith("3 ranks needs a GPU of its own, but only 2 are visible"));
  EXPECT_THAT(survey({.gpus = {{9, kGiB}, {7, kGiB}}}, 2),
              FailsWith("GPU 1 (Card) has compute capability 7.0, but 8.0 or later is needed"));
  EXPECT_THAT(survey({.has_cublas = false}, 1), FailsWith("no cuBLASLt"));
  EXPECT_THAT(survey({.has_nccl = false}, 2), FailsWith("no NCCL"));
  EXPECT_OK(survey({.has_nccl = false}, 1));
}

}  // namespace

absl::StatusOr<const CublasLt*> LoadCublasLt() {
  if (!host.has_cublas) return absl::UnavailableError("no cuBLASLt");
  return nullptr;
}

absl::StatusOr<const Nccl*> LoadNccl() {
  if (!host.has_nccl) return absl::UnavailableError("no NCCL");
  return nullptr;
}

extern "C" {

const char* cudaGetErrorString(cudaError_t /*error*/) { return "unexpected"; }

cudaError_t cudaDriverGetVersion(int* version) {
  *version = host.driver;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  if (host.driver < CUDART_VERSION) return cudaErrorInsufficientDriver;
  *count = static_cast<int>(host.gpus.size());
  return *count == 0 ? cudaErrorNoDevice : cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  *properties = {.name = "Card", .major = host.gpus[device].major};
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  host.current = device;
  return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  *free = *total = host.gpus[host.current].free_bytes;
  return cudaSuccess;
}

}  // extern "C"
}  // namespace weft::runtime::cuda
