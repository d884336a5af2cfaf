#include "runtime/comm/mpiexec.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <string_view>
#include <tuple>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "runtime/comm/process.h"
#include "runtime/comm/rank_guard.h"

namespace weft::runtime::comm {
namespace {

constexpr std::array kRelayedSignals = {SIGINT, SIGTERM, SIGUSR1, SIGUSR2};

// Both ends are closed on destruction, and on exec.
class Pipe {
 public:
  explicit Pipe(int flags = 0) : is_open_(pipe2(ends_.data(), O_CLOEXEC | flags) == 0) {}
  Pipe(const Pipe&) = delete;
  Pipe& operator=(const Pipe&) = delete;
  ~Pipe() {
    for (const int end : ends_) {
      if (end >= 0) close(end);
    }
  }

  bool is_open() const { return is_open_; }
  int reader() const { return ends_[0]; }
  int writer() const { return ends_[1]; }
  void CloseWriter() { close(std::exchange(ends_[1], -1)); }

 private:
  std::array<int, 2> ends_ = {-1, -1};
  bool is_open_;
};

// While it lives, each relayed signal becomes a byte in a pipe.
class SignalCatcher {
 public:
  explicit SignalCatcher(const Pipe& pipe) {
    writer = pipe.writer();
    struct sigaction action = {};
    action.sa_handler = Catch;
    action.sa_flags = SA_RESTART;
    for (size_t i = 0; i < previous_.size(); ++i)
      sigaction(kRelayedSignals[i], &action, &previous_[i]);
  }

  ~SignalCatcher() {
    for (size_t i = 0; i < previous_.size(); ++i)
      sigaction(kRelayedSignals[i], &previous_[i], nullptr);
  }

 private:
  static inline std::atomic<int> writer = -1;

  static void Catch(int signal) {
    const int saved = errno;
    const auto byte = static_cast<char>(signal);
    std::ignore = write(writer, &byte, 1);
    errno = saved;
  }

  std::array<struct sigaction, kRelayedSignals.size()> previous_ = {};
};

// Passes a caught signal on to the ranks. Each leads its own process group, so not even Ctrl-C
// would reach it otherwise.
void RelaySignal(int pipe, pid_t mpiexec) {
  char signal = 0;
  if (read(pipe, &signal, 1) != 1) return;
  const std::vector<pid_t> ranks = Process{.id = mpiexec}.Children();
  for (const pid_t rank : ranks) kill(rank, signal);
  if (ranks.empty()) kill(mpiexec, SIGHUP);  // No rank has started, so there is nothing to save.
}

// Erases mpiexec's banners, which lie between two lines of dashes, except those about a crash or a
// failed launch. Returns how much of `text` is final: the rest may be the start of a banner.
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

// Returns once mpiexec has closed its standard error.
void Relay(pid_t mpiexec, int errors, int signals) {
  std::array<char, 4096> chunk;
  std::string held;
  for (ssize_t length = 1; length > 0;) {
    std::array<pollfd, 2> pipes = {
        {{.fd = errors, .events = POLLIN}, {.fd = signals, .events = POLLIN}}};
    if (poll(pipes.data(), pipes.size(), -1) < 0) continue;
    if (pipes[1].revents != 0) RelaySignal(signals, mpiexec);
    if (pipes[0].revents == 0) continue;
    length = TEMP_FAILURE_RETRY(read(errors, chunk.data(), chunk.size()));
    if (length > 0) held.append(chunk.data(), length);
    const size_t settled = length > 0 ? EraseExitBanners(held) : held.size();
    std::fwrite(held.data(), 1, settled, stderr);
    std::fflush(stderr);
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
  Pipe errors;
  const Pipe signals(O_NONBLOCK);
  if (!errors.is_open() || !signals.is_open()) return LastError(cannot_run);
  const SignalCatcher catcher(signals);

  const pid_t parent = getpid();
  const pid_t child = fork();
  if (child == 0) {
    // A terminal or a job scheduler sends these signals to mpiexec too, which would kill the ranks.
    // So mpiexec starts with them blocked, and it unblocks them in the ranks.
    sigset_t blocked;
    sigemptyset(&blocked);
    for (const int signal : kRelayedSignals) sigaddset(&blocked, signal);
    sigprocmask(SIG_SETMASK, &blocked, nullptr);
    prctl(PR_SET_PDEATHSIG, SIGHUP);
    if (getppid() == parent && dup2(errors.writer(), STDERR_FILENO) >= 0) {
      execvpe(argv[0], argv.data(), envp.data());
      std::perror(cannot_run.c_str());
    }
    _exit(1);
  }
  if (child < 0) return LastError(cannot_run);

  errors.CloseWriter();
  Relay(child, errors.reader(), signals.reader());
  int status = 0;
  if (TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) < 0)
    return LastError("cannot wait for mpiexec");
  if (WIFEXITED(status)) return WEXITSTATUS(status);
  const int signal = WTERMSIG(status);
  PrintError(absl::StrCat("the launcher ", command[0], " was ended by signal ", signal, " (",
                          strsignal(signal), ")"));
  return 128 + signal;
}

}  // namespace weft::runtime::comm
