#include <cuda_runtime_api.h>

#include <cmath>
#include <functional>
#include <numeric>
#include <thread>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "runtime/cuda/testing/emulator/hooks.h"
#include "runtime/cuda/testing/emulator/streams.h"
#include "runtime/cuda/testing/emulator/test_kernels.h"

#define EXPECT_CUDA(call) EXPECT_EQ(call, cudaSuccess) << LastComplaint()

namespace weft::runtime::cuda::emulator {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using Floats = std::vector<float>;

constexpr int kSeeds = 16;

Floats Iota(int count) {
  Floats values(count);
  std::iota(values.begin(), values.end(), 0.0f);
  return values;
}

class Emulator : public testing::Test {
 protected:
  Emulator() { Open(); }
  ~Emulator() override { cudaDeviceReset(); }

  void Open() {
    cudaDeviceReset();
    SetSeed(0);
    ResetHooks();
    for (auto* stream : {&main_, &side_}) cudaStreamCreateWithFlags(stream, cudaStreamNonBlocking);
    for (auto* event : {&fork_, &join_}) cudaEventCreate(event);
  }

  float* Upload(const Floats& values) {
    void* address = nullptr;
    EXPECT_CUDA(cudaMalloc(&address, values.size() * 4));
    EXPECT_CUDA(cudaMemcpy(address, values.data(), values.size() * 4, cudaMemcpyHostToDevice));
    EXPECT_CUDA(cudaDeviceSynchronize());
    return static_cast<float*>(address);
  }

  Floats Download(const float* address, int count) {
    Floats values(count);
    EXPECT_CUDA(cudaDeviceSynchronize());
    EXPECT_CUDA(cudaMemcpy(values.data(), address, values.size() * 4, cudaMemcpyDeviceToHost));
    return values;
  }

  void Order(cudaStream_t first, cudaEvent_t event, cudaStream_t then) {
    EXPECT_CUDA(cudaEventRecord(event, first));
    EXPECT_CUDA(cudaStreamWaitEvent(then, event, 0));
  }

  // Returns the error of `body`, and that of ending the capture.
  std::pair<cudaError_t, cudaError_t> Capture(
      const std::function<cudaError_t()>& body,
      cudaStreamCaptureMode mode = cudaStreamCaptureModeThreadLocal) {
    EXPECT_CUDA(cudaStreamBeginCapture(main_, mode));
    const cudaError_t error = body();
    return {error, cudaStreamEndCapture(main_, &graph_)};
  }

  cudaStream_t main_;
  cudaStream_t side_;
  cudaEvent_t fork_;
  cudaEvent_t join_;
  cudaGraph_t graph_ = nullptr;
};

TEST_F(Emulator, RunsEveryThreadOnce) {
  constexpr int kThreads = 2 * 3 * 4 * 5 * 3 * 3;
  float* y = Upload(Floats(kThreads));
  EXPECT_CUDA(LaunchAdd(main_, {2, 3, 4}, {5, 3, 3}, Upload(Iota(kThreads)), y));
  EXPECT_EQ(Download(y, kThreads), Iota(kThreads));
}

TEST_F(Emulator, ShufflesWithinGroupsOfLanes) {
  void* memory = nullptr;
  EXPECT_CUDA(cudaMallocHost(&memory, 512));
  auto* out = static_cast<unsigned*>(memory);
  EXPECT_CUDA(LaunchExchange(main_, out));
  EXPECT_CUDA(cudaStreamSynchronize(main_));
  EXPECT_THAT(std::vector(out + 4 * 12, out + 4 * 13), ElementsAre(11, 12, 10, 0x11111111));
  EXPECT_THAT(std::vector(out + 4 * 17, out + 4 * 18), ElementsAre(19, 22, 23, 0x11111111));
}

TEST_F(Emulator, RoundsPacksToEvenAndChecksTheirAlignment) {
  float* values = Upload({257, 259, 257.5, -259, 0, 1, 3.4e38, -1.5, 0});
  EXPECT_CUDA(LaunchRoundPack(main_, values));
  EXPECT_THAT(Download(values, 8), ElementsAre(256, 260, 258, -260, 0, 1, INFINITY, -1.5));
  EXPECT_CUDA(LaunchRoundPack(main_, values + 1));
  EXPECT_EQ(cudaStreamSynchronize(main_), cudaErrorMisalignedAddress);
}

TEST_F(Emulator, EachBarrierIsNeededUnderEverySeed) {
  const auto right_seeds = [&] {
    int right = 0;
    for (int seed = 0; seed < kSeeds; ++seed) {
      SetSeed(seed);
      float* values = Upload(Iota(128));
      EXPECT_CUDA(LaunchReverse(main_, 128, 512, values));
      EXPECT_CUDA(LaunchSumPlusMax(main_, 1, 128, values));
      right += Download(values, 128) == Floats(128, 127 * 64 + 127);
    }
    return right;
  };
  EXPECT_EQ(right_seeds(), kSeeds);
  EXPECT_EQ(BarrierSites().size(), 3);
  for (const std::string& site : BarrierSites()) {
    SkipBarrier(site);
    EXPECT_EQ(right_seeds(), 0) << site;
  }
}

TEST_F(Emulator, DivergenceFailsTheDeviceUntilItIsReset) {
  for (const auto& [mistake, why] : {std::pair{Mistake::kBarrierInBranch, "test_kernels.cu"},
                                     {Mistake::kTwoBarriers, "different barriers"},
                                     {Mistake::kLaneOutsideMask, "its own lane"},
                                     {Mistake::kMasksDiffer, "wait elsewhere"}}) {
    EXPECT_CUDA(LaunchMistake(main_, mistake, nullptr));
    EXPECT_EQ(cudaStreamSynchronize(main_), cudaErrorLaunchFailure);
    EXPECT_THAT(LastComplaint(), HasSubstr(why));
    EXPECT_EQ(cudaGetLastError(), cudaErrorLaunchFailure);
    EXPECT_EQ(cudaStreamQuery(side_), cudaErrorLaunchFailure);
    Open();
  }
}

TEST_F(Emulator, UnwrittenMemoryIsNaN) {
  void* memory = nullptr;
  EXPECT_CUDA(cudaMalloc(&memory, 512));
  EXPECT_EQ(reinterpret_cast<uintptr_t>(memory) % 256, 0);
  EXPECT_THAT(Download(static_cast<float*>(memory), 128), Each(testing::IsNan()));
  float* out = Upload(Floats(128));
  EXPECT_CUDA(LaunchMistake(main_, Mistake::kUnwrittenShared, out));
  EXPECT_THAT(Download(out, 128), Each(testing::IsNan()));
}

TEST_F(Emulator, EnforcesLaunchLimits) {
  float* x = Upload({1, 2, 3});
  for (const auto& [grid, block] :
       {std::pair<dim3, dim3>{0, 1}, {{1, 65536}, 1}, {1, {33, 32}}, {1, {1, 1, 65}}}) {
    EXPECT_EQ(LaunchAdd(main_, grid, block, x, x), cudaErrorInvalidConfiguration);
  }
  EXPECT_EQ(cudaGetLastError(), cudaErrorInvalidConfiguration);
  EXPECT_CUDA(cudaGetLastError());
  EXPECT_EQ(LaunchReverse(main_, 3, 228 << 10, x), cudaErrorInvalidValue);
  EXPECT_CUDA(LaunchReverse(main_, 3, 227 << 10, x));
  EXPECT_THAT(Download(x, 3), ElementsAre(3, 2, 1));
}

TEST_F(Emulator, ChecksAllocationsAndCopies) {
  float* x = Upload(Iota(6));
  Floats host(8);
  void* huge = nullptr;
  EXPECT_EQ(cudaMalloc(&huge, size_t{80} << 30), cudaErrorMemoryAllocation);
  EXPECT_EQ(cudaMemcpy(host.data(), x, 28, cudaMemcpyDeviceToHost), cudaErrorInvalidValue);
  EXPECT_EQ(cudaMemcpy(host.data(), x, 4, cudaMemcpyHostToDevice), cudaErrorInvalidValue);
  EXPECT_EQ(cudaMemcpy(x + 1, x, 8, cudaMemcpyDeviceToDevice), cudaErrorInvalidValue);
  EXPECT_EQ(cudaMemset(host.data(), 0, 4), cudaErrorInvalidValue);
  EXPECT_EQ(cudaFree(x + 1), cudaErrorInvalidValue);
  EXPECT_EQ(cudaFreeHost(x), cudaErrorInvalidValue);
  EXPECT_CUDA(cudaMemcpy2D(host.data(), 16, x + 1, 12, 8, 2, cudaMemcpyDeviceToHost));
  EXPECT_THAT(host, ElementsAre(1, 2, 0, 0, 4, 5, 0, 0));
  EXPECT_TRUE(IsDeviceMemory(x + 1, 20));
  EXPECT_FALSE(IsDeviceMemory(x + 1, 21));
#if !__has_feature(address_sanitizer)  // Which would stop at the write.
  EXPECT_CUDA(LaunchReverse(main_, 7, 28, x));
  EXPECT_EQ(cudaFree(x), cudaErrorIllegalAddress);
#endif
}

TEST_F(Emulator, StreamsAndEventsBelongToADevice) {
  EXPECT_EQ(cudaSetDevice(8), cudaErrorInvalidDevice);
  std::thread([&] {
    EXPECT_CUDA(cudaSetDevice(1));
    EXPECT_EQ(LaunchAdd(main_, 1, 1, nullptr, nullptr), cudaErrorInvalidResourceHandle);
    EXPECT_EQ(cudaEventRecord(fork_, nullptr), cudaErrorInvalidResourceHandle);
    EXPECT_CUDA(cudaStreamWaitEvent(nullptr, fork_, 0));
  }).join();
  float ms = -1;
  EXPECT_EQ(cudaEventElapsedTime(&ms, fork_, join_), cudaErrorInvalidResourceHandle);
  for (cudaEvent_t event : {fork_, join_}) EXPECT_CUDA(cudaEventRecord(event, main_));
  EXPECT_EQ(cudaEventElapsedTime(&ms, fork_, join_), cudaErrorNotReady);
  EXPECT_CUDA(cudaEventSynchronize(join_));
  EXPECT_CUDA(cudaEventElapsedTime(&ms, fork_, join_));
  EXPECT_GE(ms, 0);
  EXPECT_CUDA(cudaStreamDestroy(side_));
  EXPECT_EQ(cudaStreamQuery(side_), cudaErrorInvalidResourceHandle);
}

TEST_F(Emulator, EachEventWaitIsNeededInStreamsAndInGraphs) {
  const auto right_seeds = [&](bool captured, int dropped) {
    int right = 0;
    for (int seed = 0; seed < kSeeds; ++seed) {
      float* x = Upload({1, 0, 0, 0});
      SetSeed(seed);
      ResetHooks();
      DropEventWait(dropped);
      const auto pass_along = [&] {
        LaunchAdd(main_, 1, 1, x, x + 1);
        Order(main_, fork_, side_);
        LaunchAdd(side_, 1, 1, x + 1, x + 2);
        Order(side_, join_, main_);
        return LaunchAdd(main_, 1, 1, x + 2, x + 3);
      };
      if (captured) {
        if (Capture(pass_along).second != cudaSuccess) continue;
        cudaGraphExec_t executable = nullptr;
        EXPECT_CUDA(cudaGraphInstantiate(&executable, graph_, 0));
        EXPECT_CUDA(cudaGraphDestroy(graph_));
        for (int run = 0; run < 2; ++run) EXPECT_CUDA(cudaGraphLaunch(executable, main_));
      } else {
        for (int run = 0; run < 2; ++run) EXPECT_CUDA(pass_along());
      }
      right += Download(x, 4) == Floats{1, 2, 3, 4};
    }
    return right;
  };
  for (const bool captured : {false, true}) {
    EXPECT_EQ(right_seeds(captured, -1), kSeeds);
    for (const int dropped : {0, 1}) EXPECT_LT(right_seeds(captured, dropped), kSeeds);
  }
}

TEST_F(Emulator, OnlyBlockingStreamsFollowTheLegacyStream) {
  float* x = Upload({7});
  cudaStream_t blocking = nullptr;
  EXPECT_CUDA(cudaStreamCreate(&blocking));
  bool open = false;
  EXPECT_CUDA(Enqueue(nullptr, [&] { return open; }));
  for (cudaStream_t stream : {main_, blocking}) EXPECT_CUDA(LaunchAdd(stream, 1, 1, x, x));
  EXPECT_CUDA(cudaStreamQuery(main_));
  EXPECT_EQ(cudaStreamQuery(blocking), cudaErrorNotReady);
  open = true;
  EXPECT_THAT(Download(x, 1), ElementsAre(28));
}

TEST_F(Emulator, AnyThreadDrivesEveryDevice) {
  bool arrived = false;
  EXPECT_CUDA(Enqueue(main_, [&] { return arrived; }));
  EXPECT_EQ(cudaStreamQuery(main_), cudaErrorNotReady);
  std::thread peer([&] {
    EXPECT_CUDA(cudaSetDevice(1));
    EXPECT_CUDA(Enqueue(nullptr, [&] { return arrived = true; }));
  });
  EXPECT_CUDA(cudaStreamSynchronize(main_));
  peer.join();
}

TEST_F(Emulator, ForbiddenCallsSpoilACapture) {
  float* x = Upload({1});
  float pageable = 0;
  void* memory = nullptr;
  EXPECT_CUDA(cudaEventRecord(join_, side_));
  const std::pair<cudaError_t, std::function<cudaError_t()>> forbidden[] = {
      {cudaErrorStreamCaptureUnsupported, [&] { return cudaMalloc(&memory, 4); }},
      {cudaErrorStreamCaptureUnsupported, [&] { return cudaFree(x); }},
      {cudaErrorStreamCaptureUnsupported, [&] { return cudaStreamQuery(main_); }},
      {cudaErrorStreamCaptureUnsupported, cudaDeviceSynchronize},
      {cudaErrorStreamCaptureUnsupported,
       [&] { return cudaMemcpyAsync(x, &pageable, 4, cudaMemcpyDefault, main_); }},
      {cudaErrorStreamCaptureIsolation, [&] { return cudaStreamWaitEvent(main_, join_, 0); }},
      {cudaErrorCapturedEvent,
       [&] {
         cudaEventRecord(fork_, main_);
         return cudaEventQuery(fork_);
       }},
  };
  for (const auto& [error, call] : forbidden) {
    EXPECT_EQ(Capture(call), std::pair(error, cudaErrorStreamCaptureInvalidated));
  }
  const auto fork_only = [&] {
    Order(main_, fork_, side_);
    return LaunchAdd(side_, 1, 1, x, x);
  };
  EXPECT_EQ(Capture(fork_only), std::pair(cudaSuccess, cudaErrorStreamCaptureUnjoined));
  EXPECT_THAT(Download(x, 1), ElementsAre(1));
}

TEST_F(Emulator, OnlyAGlobalCaptureBindsOtherThreads) {
  const auto free_elsewhere = [] {
    cudaError_t error = cudaSuccess;
    std::thread([&] { error = cudaFree(nullptr); }).join();
    return error;
  };
  EXPECT_CUDA(Capture(free_elsewhere).first);
  EXPECT_EQ(Capture(free_elsewhere, cudaStreamCaptureModeGlobal).first,
            cudaErrorStreamCaptureUnsupported);
}

}  // namespace
}  // namespace weft::runtime::cuda::emulator
