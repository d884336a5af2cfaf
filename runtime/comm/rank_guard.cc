#include "runtime/comm/rank_guard.h"

#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <optional>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"

namespace weft::runtime::comm {

void PrintError(std::string_view message) {
  // In one write, so that the lines of several ranks do not mix.
  std::fputs(absl::StrCat(program_invocation_short_name, ": ", message, "\n").c_str(), stderr);
}

void ExitWithError(std::string_view message) {
  PrintError(message);
  std::_Exit(1);
}

RankGuard::RankGuard() {
  // PR_SET_PDEATHSIG would not do: it fires when the launcher's thread ends, not its process.
  std::vector<pid_t> ids = {getppid()};
  const char* relauncher = std::getenv(kRelauncherVariable);
  if (pid_t id = 0; relauncher != nullptr && absl::SimpleAtoi(relauncher, &id)) ids.push_back(id);
  for (const pid_t id : ids) {
    if (const std::optional<Process> launcher = Process::Find(id)) launchers_.push_back(*launcher);
  }
  watchdog_ = std::make_unique<Watchdog>([this] { Check(); });
}

RankGuard::~RankGuard() {
  watchdog_.reset();
  if (peer_descriptor_ >= 0) close(peer_descriptor_);
}

void RankGuard::SetDeadline(absl::Duration timeout, std::string message) {
  const std::scoped_lock lock(mutex_);
  countdown_ = Countdown(timeout);
  message_ = std::move(message);
}

void RankGuard::Watch(Process peer, std::function<void()> on_death) {
  const std::scoped_lock lock(mutex_);
  peer_ = peer;
  on_death_ = std::move(on_death);
  // The launcher may end the job within milliseconds, so wait on a pidfd. Before Linux 5.3 there is
  // none, and the watchdog polls.
  constexpr int kPidfdOpen = 434;  // Newer than the toolchain's headers.
  peer_descriptor_ = static_cast<int>(syscall(kPidfdOpen, peer.id, 0));
  watchdog_->WakeOn(peer_descriptor_);
}

void RankGuard::StopWatching() {
  const std::scoped_lock lock(mutex_);
  on_death_ = nullptr;
}

void RankGuard::Check() {
  for (const Process& launcher : launchers_) {
    if (!launcher.IsAlive()) std::_Exit(1);  // Nobody is left to read a message.
  }
  const std::scoped_lock lock(mutex_);
  if (countdown_.IsOver()) ExitWithError(message_);
  if (on_death_ && !peer_.IsAlive()) std::exchange(on_death_, nullptr)();
}

}  // namespace weft::runtime::comm
