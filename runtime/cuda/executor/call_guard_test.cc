#include "runtime/cuda/executor/call_guard.h"

#include "absl/time/clock.h"
#include "autograd/testing/status_matchers.h"
#include "runtime/comm/threads.h"

namespace weft::runtime::cuda {
namespace {

TEST(CallGuard, StopsThePeersOfABlockedRank) {
  const auto ranks = CreateThreadCommunicators(2, absl::Milliseconds(10));
  CallGuard guard(*ranks[1], absl::InfiniteDuration());
  const auto until_aborted = [&] {
    while (ranks[0]->PollAbort().ok()) absl::SleepFor(absl::Milliseconds(1));
    return ranks[0]->PollAbort();
  };
  EXPECT_THAT(guard.Watch("connecting", until_aborted),
              FailsWith("rank 1 timed out after 10ms while connecting"));
}

TEST(CallGuard, EndsAProcessThatStaysBlocked) {
  const auto block = [] {
    const auto ranks = CreateThreadCommunicators(1, absl::Milliseconds(10));
    CallGuard(*ranks[0], absl::Milliseconds(10))
        .Watch("connecting",
               [] {
                 absl::SleepFor(absl::InfiniteDuration());
                 return absl::OkStatus();
               })
        .IgnoreError();
  };
  EXPECT_EXIT(block(), testing::ExitedWithCode(1), "while connecting, which cannot be interrupted");
}

}  // namespace
}  // namespace weft::runtime::cuda
