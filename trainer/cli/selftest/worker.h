// Runs tasks in a child process, so that a crash, a hang or a CUDA error that spoils the device's
// context fails only the task that caused it.
#pragma once

#include <sys/types.h>

#include <cstddef>
#include <functional>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "trainer/io/json.h"

namespace weft::trainer::selftest {

// The child is forked, so the caller must have no other threads, and must not have used CUDA.
class Worker {
 public:
  using Task = std::function<absl::StatusOr<Json>()>;

  Worker(std::vector<Task> tasks, absl::Duration time_limit)
      : tasks_(std::move(tasks)), time_limit_(time_limit) {}
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  ~Worker() { Stop(); }

  // Gives kDeadlineExceeded after the time limit. After any failure the next task gets a new child.
  absl::StatusOr<Json> Run(size_t task);

 private:
  absl::Status Start();
  [[noreturn]] void Serve(int socket) const;
  absl::StatusOr<Json> ReadReply();
  // Returns the child's wait status.
  int Stop();

  std::vector<Task> tasks_;
  absl::Duration time_limit_;
  pid_t child_ = 0;
  int socket_ = -1;
};

}  // namespace weft::trainer::selftest
