// A run's ties to its base, the model at model.path. Frozen weights that are still the base's can
// be read from there again. So the engine may hold them rounded, and a LoRA checkpoint may leave
// them out.
#pragma once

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

// Fails if `checkpoint` has adapters that the job lacks, or needs another base than the one with
// `checksum`, which is the job's.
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

  // The adapter's config, which names the base if the adapter fits it.
  std::string AdapterConfigText(const RunRecord& record) const;

 private:
  explicit WeightSources(const Job& job) : job_(&job) {}

  const Job* job_;
  // The frozen weights that an earlier run trained, and the others.
  WeightNameSet changed_;
  WeightNameSet unchanged_;
  WeightNameSet rounded_;  // Those of the others that the engine holds with fewer bits.
};

}  // namespace weft::trainer
