#include "runtime/comm/threads.h"

#include <algorithm>
#include <future>
#include <mutex>
#include <numeric>
#include <thread>
#include <vector>

#include "absl/time/clock.h"
#include "autograd/testing/status_matchers.h"
#include "runtime/testing/launch_ranks.h"

namespace weft::runtime {
namespace {

TEST(ThreadsTest, RefusesBadArguments) {
  const auto communicators = CreateThreadCommunicators(kRanks, kTestTimeout);
  Communicator& first = *communicators[0];
  EXPECT_THAT(first.OpenChannel(-1, {0}), FailsWith("ids run from 0"));
  EXPECT_THAT(first.OpenChannel(0, {0, 3}), FailsWith("there is no rank 3"));
  EXPECT_THAT(first.OpenChannel(0, {0, 1, 1}), FailsWith("rank 1 is listed twice"));
  EXPECT_THAT(first.OpenChannel(0, {1, 2}), FailsWith("not a member"));
  EXPECT_THAT(Open(first).AllGather(nullptr, nullptr, {0}, DType::kF32),
              FailsWith("1 counts were given for 3 members"));
  EXPECT_THAT(Open(first).AllReduce(nullptr, nullptr, 0, DType::kI32, Reduction::kLogSumExp),
              FailsWith("logsumexp needs floats"));
  EXPECT_THAT(
      Open(first).AllReduce(nullptr, nullptr, int64_t{1} << 62, DType::kF32, Reduction::kSum),
      FailsWith("out of range"));
}

// Each buffer is freed as soon as its call returns, so a sanitizer sees any late use of it.
TEST(ThreadsTest, GivingUpNeverExposesFreedBuffers) {
  for (int trial = 0; trial < 200; ++trial) {
    const absl::Duration timeout =
        trial % 2 == 0 ? absl::InfiniteDuration() : absl::Microseconds(trial);
    OnThreadRanks(2 + (trial % 3), timeout, [trial](Communicator& communicator) {
      std::vector<int> ranks(communicator.size());
      std::iota(ranks.begin(), ranks.end(), 0);
      const std::jthread aborter([&] {
        absl::SleepFor(absl::Microseconds(5 * trial));
        if (communicator.rank() == 0) communicator.Abort(absl::CancelledError("stop"));
      });
      while (true) {
        std::vector<float> data(trial % 5 == 0 ? 5 : 20000, 1);
        if (!Sum(Open(communicator, 0, ranks), data).ok()) return;
        ASSERT_EQ(std::ranges::count(data, communicator.size()), std::ssize(data));
      }
    });
  }
}

TEST(ThreadsTest, AThreadThatStaysStuckIsHandedOver) {
  std::promise<absl::Status> stuck;
  std::once_flag once;
  OnStuckThreadRank(absl::Milliseconds(1), [&](const absl::Status& status) {
    std::call_once(once, [&] { stuck.set_value(status); });
  });
  OnThreadRanks(2, absl::Milliseconds(10), [&](Communicator& communicator) {
    if (communicator.rank() == 0) return Barrier(Open(communicator, 0, {0, 1})).IgnoreError();
    EXPECT_THAT(stuck.get_future().get(), FailsWith("waiting for rank 1"));
  });
  OnStuckThreadRank(absl::ZeroDuration(), nullptr);
}

}  // namespace
}  // namespace weft::runtime
