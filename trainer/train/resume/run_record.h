// The settings that identify a run, and how far it has come.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "trainer/checkpoint/checkpoint.h"
#include "trainer/config/run_config.h"
#include "trainer/io/json.h"
#include "trainer/models/job.h"

namespace weft::trainer {

// Goes up whenever the same data files may give other tokens or labels.
inline constexpr int64_t kDataRules = 2;

// What a checkpoint must know of the model at model.path.
struct BaseModel {
  // The type that its weights are stored in, under "*", and any others by their weights' names.
  Json::Object types;
  // The rest is set only if checkpoints leave its weights out.
  std::string checksum;
  std::string hub_name;  // As model.path gave it, or empty for a folder.
  std::string commit;

  // The hub name with that commit for its revision.
  std::string PinnedName() const { return hub_name.substr(0, hub_name.find('@')) + "@" + commit; }
};

// weft-run.json. Each checkpoint has one, and output.dir has that of step 0.
struct RunRecord {
  // Every setting that changes the results, by name. A resume is refused if one of them differs.
  // Nothing here depends on a layout or a path.
  Json::Object settings;
  std::string origin;  // checkpoint.from, relative to output.dir.
  std::string base;    // The folder of model.path, likewise.
  int64_t steps = 0;
  int64_t step = 0;
  int64_t position = 0;  // Sequences read.
  int64_t skipped_steps = 0;
  int64_t skipped_in_a_row = 0;
  int64_t first_position = 0;  // That of checkpoint.from.
  int64_t data_rules = kDataRules;
  BaseModel base_model;
  std::string output_dtype = "float32";

  // These two are not stored.
  std::optional<int64_t> sequences;  // What train.epochs asks for, if that is set.
  std::vector<std::string> data_notes;

  std::string ToText() const;
};

// The record of a run that has yet to start. Every process calls this.
absl::StatusOr<RunRecord> DescribeRun(const RunConfig& config, const Job& job, const Feed& data);

// Whether the job's checkpoints hold only what LoRA trains. An export could not find random first
// weights again, nor a program's, which may come from several files.
bool LeavesOutBase(const Job& job);

// The checksum that a job's record has of its base. Every process calls this.
absl::StatusOr<std::string> BaseChecksumOf(const Job& job);

bool HasAdapters(const RunRecord& record);

absl::StatusOr<RunRecord> ParseRunRecord(std::string_view text);
absl::StatusOr<RunRecord> RecordIn(const Checkpoint& checkpoint);

// The reasons why resuming `before` as `now` would give a different run, each in the form "name was
// 1 and is now 2".
std::vector<std::string> ChangesBetween(const RunRecord& before, const RunRecord& now,
                                        const RunConfig::Optim& optim);

// Whether the two read the same sequences in the same order, so that a position carries over.
bool ReadSameData(const RunRecord& a, const RunRecord& b);
// Whether the run's first weights had this WeightsFingerprint.
bool BeganWith(const RunRecord& record, std::string_view weights);
// Whether `file` is the one that lora.from gave it.
bool BeganWithAdapter(const RunRecord& record, const std::string& file);

// The ways in which the model of `job` differs from the one that was trained into `checkpoint`.
// `record` is the checkpoint's.
std::vector<std::string> ModelChangesSince(const Checkpoint& checkpoint, const RunRecord& record,
                                           const Job& job);

}  // namespace weft::trainer
