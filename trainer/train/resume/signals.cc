#include "trainer/train/resume/signals.h"

#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdint>
#include <ctime>
#include <tuple>

namespace weft::trainer {
namespace {

std::atomic<bool> deferred = false;
std::atomic<int> first_signal = 0;
std::atomic<int64_t> first_interrupt_ms = 0;

[[noreturn]] void ExitWith(std::string_view line) {
  std::ignore = write(STDERR_FILENO, line.data(), line.size());
  _exit(1);
}

void OnStopSignal(int signal) {
  if (!deferred) ExitWith("weft: interrupted before the first step\n");
  int none = 0;
  first_signal.compare_exchange_strong(none, signal);
  if (signal != SIGINT) return;
  // Launchers and `timeout` may deliver one signal twice in quick succession. That counts as once.
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC, &now);
  const int64_t now_ms = (now.tv_sec * 1000) + (now.tv_nsec / 1'000'000);
  int64_t first_ms = 0;
  if (!first_interrupt_ms.compare_exchange_strong(first_ms, now_ms) && now_ms - first_ms >= 1000)
    ExitWith("\nweft: interrupted again, so stopping without a new checkpoint\n");
}

}  // namespace

void HandleStopSignals() {
  struct sigaction action = {};
  action.sa_handler = OnStopSignal;
  action.sa_flags = SA_RESTART;
  for (const int signal : {SIGINT, SIGTERM, SIGUSR1}) sigaction(signal, &action, nullptr);
  std::signal(SIGXFSZ, SIG_IGN);
}

void DeferStopSignals() {
  deferred = true;
  // Ctrl-C also ends the `tee` that reads this process's output.
  std::signal(SIGPIPE, SIG_IGN);
}

int StopSignal() { return first_signal; }

std::string_view StopSignalName(int signal) {
  if (signal == SIGINT) return "SIGINT";
  return signal == SIGTERM ? "SIGTERM" : "SIGUSR1";
}

}  // namespace weft::trainer
