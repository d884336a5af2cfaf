// When a run saves, and which checkpoints it keeps.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <set>

#include "absl/status/status.h"
#include "trainer/checkpoint/series.h"
#include "trainer/config/run_config.h"
#include "trainer/engine/engine.h"
#include "trainer/train/resume/run_record.h"

namespace weft::trainer {

class Checkpointer {
 public:
  // `saved_step` has a checkpoint already, or is 0. Each one gets the model's files and a record.
  Checkpointer(const RunConfig::Checkpoint& settings, CheckpointSeries series, Engine& engine,
               bool leads, int64_t saved_step, const ModelFiles& model_files, SaveOptions options);
  ~Checkpointer();

  // The same on all processes.
  bool IsDueAt(int64_t step) const;
  // These three may differ between processes, which must agree before they act on them.
  bool IsOverdue() const;
  bool has_failed() const { return has_failed_; }
  // How long a save is likely to take, with one that may be under way before it.
  double SecondsToSave() const;

  // Every process calls these. A step is saved only once. After each save, old checkpoints are
  // deleted, except those of the `spared` steps.
  absl::Status Start(const RunRecord& record, const std::set<int64_t>& spared);
  absl::Status Finish();

  // Deletes old checkpoints once more after the last Finish, since the best step may have changed
  // by then. A failure need not stop a run.
  absl::Status Prune(const std::set<int64_t>& spared) const;

 private:
  using Clock = std::chrono::steady_clock;

  RunConfig::Checkpoint settings_;
  CheckpointSeries series_;
  Engine& engine_;
  bool leads_;
  int64_t saved_step_;
  SaveOptions options_;
  Clock::time_point saved_at_ = Clock::now();
  // The writing thread sets these.
  std::atomic<bool> is_writing_ = false;
  std::atomic<bool> has_failed_ = false;
  std::atomic<double> seconds_;
};

}  // namespace weft::trainer
