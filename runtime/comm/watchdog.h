// A thread that runs periodic checks, even while the other threads are blocked.
#pragma once

#include <poll.h>

#include <atomic>
#include <functional>
#include <stop_token>
#include <thread>
#include <utility>

#include "absl/status/statusor.h"
#include "runtime/comm/start_thread.h"

namespace weft::runtime::comm {

// Calls `check` twenty times a second until it is destroyed.
class Watchdog {
 public:
  explicit Watchdog(std::function<void()> check)
      : thread_(StartThread<std::jthread>(
            [this, check = std::move(check)](const std::stop_token& stop) {
              for (Sleep(); !stop.stop_requested(); Sleep()) check();
            })) {}

  // An error if its thread could not start, in which case it never checks.
  const absl::Status& status() const { return thread_.status(); }

  // Also checks, once, as soon as `descriptor` is readable. It must stay open.
  void WakeOn(int descriptor) { alarm_ = descriptor; }

 private:
  void Sleep() {
    pollfd alarm = {.fd = alarm_, .events = POLLIN};
    if (poll(&alarm, 1, /*timeout=*/50) > 0) alarm_ = -1;
  }

  std::atomic<int> alarm_ = -1;
  absl::StatusOr<std::jthread> thread_;
};

}  // namespace weft::runtime::comm
