// Ends a rank's process when its launcher or a peer dies, or a blocking MPI call takes too long.
#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "absl/time/time.h"
#include "runtime/comm/countdown.h"
#include "runtime/comm/process.h"
#include "runtime/comm/watchdog.h"

namespace weft::runtime::comm {

// Holds the id of the process that ran mpiexec, if that was RelaunchUnderMpi.
inline constexpr const char* kRelauncherVariable = "WEFT_RELAUNCHER";

// Writes "program: message" to standard error.
void PrintError(std::string_view message);
// Does the same, and then exits with status 1 at once.
[[noreturn]] void ExitWithError(std::string_view message);

// While it lives, this process does not outlive what launched it. Thread-safe.
class RankGuard {
 public:
  RankGuard();
  RankGuard(const RankGuard&) = delete;
  RankGuard& operator=(const RankGuard&) = delete;
  ~RankGuard();

  // An error if the guard's thread could not start.
  const absl::Status& status() const { return watchdog_->status(); }

  // Exits with `message` after `timeout`, unless one of these two is called again first. This
  // bounds MPI's blocking calls.
  void SetDeadline(absl::Duration timeout, std::string message);
  void ClearDeadline() { SetDeadline(absl::InfiniteDuration(), ""); }

  // Calls `on_death`, on another thread, if `peer` ends before StopWatching. Call it once.
  void Watch(Process peer, std::function<void()> on_death);
  void StopWatching();

 private:
  void Check();

  std::vector<Process> launchers_;
  std::mutex mutex_;
  Countdown countdown_{absl::InfiniteDuration()};
  std::string message_;
  Process peer_;
  int peer_descriptor_ = -1;
  std::function<void()> on_death_;
  std::unique_ptr<Watchdog> watchdog_;
};

}  // namespace weft::runtime::comm
