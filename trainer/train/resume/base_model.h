// A run's ties to its base, the model at model.path. A frozen weight can be read again from where
// it came, the base or a checkpoint, so the engine may hold it rounded. A LoRA checkpoint leaves
// out those that are still the base's.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "trainer/checkpoint/checkpoint.h"
#include "trainer/engine/engine.h"
#include "trainer/models/job.h"
#include "trainer/train/resume/run_record.h"

namespace weft::trainer {

// If `folder` holds a LoRA run or checkpoint that began from the hub name in model.path, makes that
// name mean the commit that it meant then. Returns whether it did.
bool PinBaseCommit(const std::string& folder, RunConfig& config);

// Fails if `checkpoint` has adapters that the job lacks, would replace weights of lora.from, or
// needs another base than the one with `checksum`, which is the job's.
absl::Status CheckHasItsBase(const Checkpoint& checkpoint, const RunRecord& record, const Job& job,
                             const std::string& checksum);

// Where each of a launch's weights comes from. The job must outlive it.
class WeightSources {
 public:
  // Every process calls this. `checkpoint` is the one that the launch starts from, or null.
  static absl::StatusOr<WeightSources> Find(const Job& job, const Checkpoint* checkpoint);

  // The job's engine, with the weights and state of that same checkpoint.
  absl::StatusOr<std::unique_ptr<Engine>> StartEngine(const Checkpoint* checkpoint) const;

  // What that engine's checkpoints leave out, or take from the base.
  SaveOptions ForSaving() const;

  // Gives its weights with every bit. Every process must ask for the same windows, but only one
  // that `wants_values` gets them all.
  Initializer ForExport(Engine& engine, bool wants_values) const;

  // Whether model.path has all the frozen weights, so that an adapter fits it.
  bool keeps_the_base() const { return job_->task->has_weights() && changed_.empty(); }

  // Whether saves and exports read the checkpoint that the launch started from, so it must stay.
  bool reads_the_checkpoint() const { return reads_the_checkpoint_; }

  // The adapter's config, which names the base if the adapter fits it.
  std::string AdapterConfigText(const RunRecord& record) const;

 private:
  explicit WeightSources(const Job& job) : job_(&job) {}

  const Job* job_;
  // The frozen weights that an earlier run trained, and the others.
  WeightNameSet changed_;
  WeightNameSet unchanged_;
  std::function<FrozenStorage(const Value&)> storage_;
  // The frozen weights that the engine holds with fewer bits, and what gives them with all.
  WeightNameSet rounded_;
  Initializer exact_;
  bool reads_the_checkpoint_ = false;
};

}  // namespace weft::trainer
