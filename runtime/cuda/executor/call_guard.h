// Applies the communicator's timeout to calls that block the host and cannot be cancelled.
#pragma once

#include <chrono>
#include <mutex>
#include <optional>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/time/time.h"
#include "runtime/comm/communicator.h"
#include "runtime/comm/watchdog.h"

namespace weft::runtime::cuda {

// NCCL waits for ever for a peer that dies while it connects, and a launch waits for ever for room
// behind a kernel that is stuck. At the time-out the guard aborts the communicator, which stops
// the peers. If the call is still blocked after `grace`, only ending the process can stop this
// rank.
class CallGuard {
 public:
  explicit CallGuard(Communicator& communicator, absl::Duration grace = absl::Seconds(10))
      : communicator_(communicator), grace_(grace) {}

  // `activity` completes "timed out while ...".
  absl::Status Watch(std::string_view activity, absl::FunctionRef<absl::Status()> call);

 private:
  using Clock = std::chrono::steady_clock;

  struct Call {
    std::string_view activity;
    Clock::time_point start;
  };

  void Check();

  Communicator& communicator_;
  absl::Duration grace_;
  std::mutex mutex_;
  std::optional<Call> call_;
  std::optional<comm::Watchdog> watchdog_;  // From the first call on.
};

}  // namespace weft::runtime::cuda
