// The queued work of all devices. It runs in an adversarial order, within its dependencies.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <random>
#include <vector>

namespace weft::runtime::cuda::emulator {

// Returns false while it is blocked. Null does nothing. Launches of a graph share their work.
using Work = std::shared_ptr<std::function<bool()>>;

struct Task {
  Work work;
  int64_t lane = 0;  // The stream that it was issued to.
  int unfinished_before = 0;
  std::vector<std::shared_ptr<Task>> after;
  bool done = false;
  double done_at_ms = 0;
};
using TaskPtr = std::shared_ptr<Task>;

class Scheduler {
 public:
  explicit Scheduler(std::mt19937_64& random) : random_(random) {}

  // Null tasks in `before` count as done.
  TaskPtr Add(Work work, int64_t lane, const std::vector<TaskPtr>& before);

  // Stops as soon as `goal` is done, or returns false if all that could run is blocked.
  bool RunUntil(const Task& goal);

 private:
  bool RunOne();

  std::mt19937_64& random_;
  std::vector<TaskPtr> ready_;
  // Lanes have fixed random priorities, so that one runs far ahead while another starves.
  std::map<int64_t, uint64_t> rank_of_lane_;
};

}  // namespace weft::runtime::cuda::emulator
