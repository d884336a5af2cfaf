#pragma once

#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"

namespace weft::trainer {

// A thread for each rank in this process. The first is the caller's own.
class RankThreads {
 public:
  using Job = absl::FunctionRef<absl::Status(int index)>;

  explicit RankThreads(int count);
  ~RankThreads();

  // Runs `job` on all of them at once, and returns the first failure. If not all the threads could
  // be started, it runs nothing and says so.
  absl::Status Run(Job job);

 private:
  void Serve(int index);
  void Finish(const absl::Status& status);

  std::mutex mutex_;
  std::condition_variable started_;
  std::condition_variable finished_;
  std::optional<Job> job_;  // Absent in the last round, which ends the threads.
  int64_t round_ = 0;
  size_t running_ = 0;
  absl::Status status_;
  absl::Status start_status_;
  std::vector<std::thread> threads_;
};

}  // namespace weft::trainer
