#include "runtime/comm/mpiexec.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <string_view>

#include "absl/status/status.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"

namespace weft::comm {
namespace {

// Passes signals on to one child for as long as it lives.
class SignalRelay {
 public:
  explicit SignalRelay(pid_t child) {
    target = child;
    struct sigaction action = {};
    action.sa_sigaction = Relay;
    action.sa_flags = SA_SIGINFO | SA_RESTART;
    for (size_t i = 0; i < kSignals.size(); ++i) sigaction(kSignals[i], &action, &previous_[i]);
  }

  ~SignalRelay() {
    for (size_t i = 0; i < kSignals.size(); ++i) sigaction(kSignals[i], &previous_[i], nullptr);
  }

 private:
  static constexpr std::array kSignals = {SIGINT, SIGTERM, SIGUSR1, SIGUSR2};
  static inline std::atomic<pid_t> target = 0;

  static void Relay(int signal, siginfo_t* info, void* /*context*/) {
    // A terminal signals the child too, and mpiexec takes a second signal as "skip cleaning up".
    if (info->si_code != SI_KERNEL) kill(target, signal);
  }

  std::array<struct sigaction, kSignals.size()> previous_ = {};
};

// Erases banners, which lie between two rules. Those about a crash or a failed launch are news, and
// stay. Returns how much of `text` is settled: the rest may be the start of a banner.
size_t EraseExitBanners(std::string& text) {
  constexpr size_t kLongestBanner = 1024;
  const std::string rule = std::string(74, '-') + '\n';
  size_t settled = 0;
  for (size_t start = 0; (start = text.find(rule, settled)) != std::string::npos;) {
    const size_t closing = text.find(rule, start + rule.size());
    if (closing == std::string::npos) {
      return text.size() - start < kLongestBanner ? start : text.size();
    }
    settled = closing + rule.size();
    if (absl::StrContains(text.substr(start, settled - start), "exited with non-zero status")) {
      text.erase(start, settled - start);
      settled = start;
    }
  }
  return text.find_last_not_of('-') + 1;
}

void RelayErrors(int pipe) {
  std::array<char, 4096> chunk;
  std::string held;
  for (ssize_t length = 1; length > 0;) {
    length = TEMP_FAILURE_RETRY(read(pipe, chunk.data(), chunk.size()));
    if (length > 0) held.append(chunk.data(), length);
    const size_t settled = length > 0 ? EraseExitBanners(held) : held.size();
    std::fwrite(held.data(), 1, settled, stderr);
    held.erase(0, settled);
  }
}

std::vector<char*> NullTerminated(std::vector<std::string>& strings) {
  std::vector<char*> pointers(strings.size() + 1);
  std::ranges::transform(strings, pointers.begin(), [](std::string& text) { return text.data(); });
  return pointers;
}

absl::Status LastError(std::string_view what) {
  return absl::InternalError(absl::ErrnoToStatus(errno, what).message());
}

}  // namespace

absl::StatusOr<int> RunMpiexec(std::vector<std::string> command,
                               std::vector<std::string> environment) {
  const std::vector<char*> argv = NullTerminated(command);
  const std::vector<char*> envp = NullTerminated(environment);
  const std::string cannot_run = absl::StrCat("cannot run ", command[0]);
  std::array<int, 2> errors = {};
  if (pipe2(errors.data(), O_CLOEXEC) != 0) return LastError(cannot_run);

  const pid_t parent = getpid();
  const pid_t child = fork();
  if (child == 0) {
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    if (getppid() == parent && dup2(errors[1], STDERR_FILENO) >= 0) {
      execvpe(argv[0], argv.data(), envp.data());
      std::perror(cannot_run.c_str());
    }
    _exit(1);
  }
  if (child < 0) {
    absl::Status status = LastError(cannot_run);
    for (const int end : errors) close(end);
    return status;
  }

  const SignalRelay relay(child);
  close(errors[1]);
  RelayErrors(errors[0]);
  close(errors[0]);
  int status = 0;
  if (TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) < 0)
    return LastError("cannot wait for mpiexec");
  return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

}  // namespace weft::comm
