// Where a launch starts from, given what output.dir holds.
#pragma once

#include <cstdint>
#include <optional>
#include <ostream>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "trainer/checkpoint/series.h"
#include "trainer/config/run_config.h"
#include "trainer/models/job.h"
#include "trainer/train/resume/run_folder.h"
#include "trainer/train/resume/run_record.h"

namespace weft::trainer {

// What to do if output.dir holds a run that differs from this one.
enum class OtherRun : uint8_t {
  kRefuse,
  kAcceptChanges,
  kStartOver,  // Even if it is the same. It is kept in a folder inside.
};

struct Start {
  RunRecord record;
  // The run's own if `record.step` is above 0, and otherwise that of checkpoint.from.
  std::optional<Checkpoint> checkpoint;
  // The run has come as far as it was asked to, and left all its outputs.
  bool is_done = false;

  // Only the first process uses the rest.
  bool sets_aside = false;  // The run that the folder holds must first move to earlier-N.
  std::vector<DamagedCheckpoint> damaged;
  std::vector<std::string> accepted_changes;
};

// The step after which a launch ends if nothing interrupts it, and what that end is called.
int64_t LastStep(const RunConfig& config, const RunRecord& record);
Ending EndingAt(const RunRecord& record);

// Every process calls this. `fresh` is the record that the run would have if it were new. The first
// process locks the folder if it exists, and changes nothing else.
absl::StatusOr<Start> FindStart(const RunConfig& config, const Job& job, const RunRecord& fresh,
                                OtherRun other_run, RunFolder& folder, const Peers& peers,
                                std::ostream& out);

// The first process calls this once nothing more can be refused, and then owns the folder.
absl::Status BeginRun(const Start& start, RunFolder& folder, std::ostream& out);

// The checkpoint that a user names. The path is its own folder, or a run's folder, which means the
// newest checkpoint there. Warns of damaged ones that it skips. Every process calls this.
absl::StatusOr<Checkpoint> OpenNamedCheckpoint(const std::string& path, const Peers& peers,
                                               std::ostream& warnings);

}  // namespace weft::trainer
