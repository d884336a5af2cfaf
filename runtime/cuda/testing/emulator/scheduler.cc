#include "runtime/cuda/testing/emulator/scheduler.h"

#include <algorithm>
#include <chrono>
#include <utility>

namespace weft::runtime::cuda::emulator {
namespace {

constexpr int kMeanTasksPerRanking = 32;

double NowMs() {
  const auto now = std::chrono::steady_clock::now().time_since_epoch();
  return std::chrono::duration<double, std::milli>(now).count();
}

}  // namespace

TaskPtr Scheduler::Add(Work work, int64_t lane, const std::vector<TaskPtr>& before) {
  auto task = std::make_shared<Task>(Task{.work = std::move(work), .lane = lane});
  for (const TaskPtr& earlier : before) {
    if (earlier == nullptr || earlier->done) continue;
    earlier->after.push_back(task);
    ++task->unfinished_before;
  }
  if (task->unfinished_before == 0) ready_.push_back(task);
  return task;
}

bool Scheduler::RunUntil(const Task& goal) {
  rank_of_lane_.clear();
  while (!goal.done) {
    // Try twice before giving up. A task that stays blocked may still have unblocked one that was
    // tried before it.
    const bool ran = RunOne();
    if (!ran && !RunOne()) return false;
    if (random_() % kMeanTasksPerRanking == 0) rank_of_lane_.clear();
  }
  return true;
}

bool Scheduler::RunOne() {
  for (const TaskPtr& task : ready_) rank_of_lane_.try_emplace(task->lane, random_());
  std::ranges::sort(ready_, {}, [&](const TaskPtr& task) { return rank_of_lane_[task->lane]; });
  for (size_t i = 0; i < ready_.size(); ++i) {
    const TaskPtr task = ready_[i];
    if (task->work != nullptr && !(*task->work)()) continue;
    ready_.erase(ready_.begin() + i);
    task->work = nullptr;
    task->done = true;
    task->done_at_ms = NowMs();
    for (TaskPtr& later : std::exchange(task->after, {})) {
      if (--later->unfinished_before == 0) ready_.push_back(std::move(later));
    }
    return true;
  }
  return false;
}

}  // namespace weft::runtime::cuda::emulator
