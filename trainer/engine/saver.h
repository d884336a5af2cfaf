// Saves the parameters and state of an engine's ranks as checkpoints, and restores them.
#pragma once

#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "absl/status/status.h"
#include "runtime/backend.h"
#include "runtime/executor.h"
#include "trainer/checkpoint/checkpoint.h"
#include "trainer/engine/options.h"
#include "trainer/engine/rank_threads.h"
#include "trainer/engine/state_fence.h"

namespace weft::trainer {

class Saver {
 public:
  // `processes` is null if the ranks are threads.
  Saver(Communicator* processes, int ranks, DeviceKind device);
  ~Saver();

  // As Executor::Create, but the executor can be saved. Each rank's thread calls this once.
  absl::StatusOr<std::unique_ptr<Executor>> CreateExecutor(int index, Plan plan,
                                                           Communicator* communicator,
                                                           const Backend& backend);

  // As the engine's StartSave and FinishSave. Nothing may be pending from the latest step.
  // `manifest` comes with only its counts of steps and updates.
  absl::Status Start(const std::string& path, Manifest manifest, SaveOptions options,
                     RankThreads& threads);
  absl::Status Finish();
  // Waits until a background save has read the ranks' memory, so that the caller may write to it.
  void AwaitReads() const { fence_.Await(); }

  // Changes nothing unless the checkpoint fits the graph.
  absl::Status Restore(const Checkpoint& checkpoint, const RestoreOptions& options,
                       RankThreads& threads);

  // Whether the graph has state, and the checkpoint has none of it.
  bool AllStateIsNew(const Checkpoint& checkpoint) const;

  const Node& fence() const { return fence_; }

 private:
  Peers peers_;
  int ranks_on_host_;
  bool on_cpu_;
  std::vector<Executor*> ranks_;  // This process's.
  StateFence fence_;
  std::thread writer_;
  absl::Status written_;
};

}  // namespace weft::trainer
