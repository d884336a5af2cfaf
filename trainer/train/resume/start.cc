#include "trainer/train/resume/start.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "autograd/base/status.h"
#include "trainer/io/path.h"
#include "trainer/io/run_files.h"
#include "trainer/models/weight_export.h"
#include "trainer/train/resume/base_model.h"

namespace weft::trainer {
namespace {

constexpr std::string_view kRemedies =
    "choose another output.dir, or give --start_over to keep that run in a folder inside it";

void WarnOf(const std::vector<DamagedCheckpoint>& damaged, std::ostream& out) {
  for (const DamagedCheckpoint& each : damaged) out << "warning: " << each.ToString() << '\n';
}

// The run's total number of steps. Under train.epochs, it allows for earlier steps that had another
// batch size.
int64_t StepsAfterResume(const RunRecord& before, const RunRecord& fresh, int64_t batch) {
  const int64_t read = before.position - before.first_position;
  if (!fresh.sequences || read == before.step * batch) return fresh.steps;
  return before.step + CeilDiv(std::max<int64_t>(*fresh.sequences - read, 0), batch);
}

// Checks what output.dir holds against this run. Only the first process uses it, since the others
// read nothing there but checkpoints.
class FolderCheck {
 public:
  FolderCheck(const RunConfig& config, OtherRun other_run, RunFolder& folder)
      : config_(config), other_run_(other_run), folder_(folder) {}

  absl::Status Claim() {
    WEFT_RETURN_IF_ERROR(folder_.CheckWritable());
    if (!PathExists(folder_.path())) return absl::OkStatus();
    WEFT_ASSIGN_OR_RETURN(const std::vector<int64_t> steps, folder_.checkpoints().Steps());
    const std::optional<std::string_view> output = folder_.FindOutput();
    if (other_run_ != OtherRun::kStartOver && output && steps.empty() &&
        !PathExists(JoinPath(folder_.path(), run_files::kRecord))) {
      return InvalidArgument(folder_.path(), ": holds the ", *output,
                             " of a different run, which cannot be resumed; ", kRemedies);
    }
    return folder_.Lock();
  }

  absl::Status Resume(const RunRecord& before, RunRecord fresh, Start& start) const {
    if (!fresh.origin.empty() && fresh.origin != before.origin) {
      return InvalidArgument(
          folder_.path(), ": holds a run at step ", before.step, " that did not ",
          "begin at this checkpoint.from; remove that key to resume it, or ", kRemedies);
    }
    if (HasAdapters(fresh) && !HasAdapters(before) && PathExists(folder_.adapter_path())) {
      return InvalidArgument(folder_.adapter_path(), ": is not this run's; move it, or ",
                             kRemedies);
    }
    fresh.steps = start.record.steps;
    WEFT_RETURN_IF_ERROR(Compare(before, fresh, start));
    start.is_done = HasEndedAt(start.record);
    return absl::OkStatus();
  }

  // No checkpoint of the run is here, or none is wanted.
  absl::Status StartAfresh(Start& start) const {
    if (!folder_.locked()) return absl::OkStatus();
    WEFT_ASSIGN_OR_RETURN(const std::vector<int64_t> steps, folder_.checkpoints().Steps());
    if (steps.empty() && !folder_.FindOutput()) return absl::OkStatus();
    start.sets_aside = true;
    if (other_run_ == OtherRun::kStartOver) return absl::OkStatus();

    WEFT_ASSIGN_OR_RETURN(std::optional<RunRecord> before, folder_.ReadRecord());
    const std::optional<RunSummary> summary = folder_.ReadSummary();
    if (!before) return InvalidArgument(folder_.path(), ": holds a different run; ", kRemedies);
    before->step = summary ? summary->step : 0;
    WEFT_RETURN_IF_ERROR(Compare(*before, start.record, start));
    start.sets_aside = !start.accepted_changes.empty();
    if (!summary) return absl::OkStatus();  // It was killed before its first checkpoint.
    before->steps = start.record.steps;
    start.is_done = HasEndedAt(*before);
    if (start.is_done) return absl::OkStatus();
    return InvalidArgument(folder_.path(), ": holds a run that came to step ", summary->step,
                           ", but no checkpoint to go on from or to write its model from; ",
                           kRemedies);
  }

 private:
  absl::Status Compare(const RunRecord& before, const RunRecord& now, Start& start) const {
    start.accepted_changes = ChangesBetween(before, now, config_.optim);
    if (start.accepted_changes.empty() || other_run_ == OtherRun::kAcceptChanges)
      return absl::OkStatus();
    return InvalidArgument(folder_.path(),
                           ": holds a different run: ", absl::StrJoin(start.accepted_changes, "; "),
                           ". Give --accept_changes to go on with it so; or ", kRemedies);
  }

  bool HasEndedAt(const RunRecord& record) const {
    const std::optional<RunSummary> summary = folder_.ReadSummary();
    return record.step >= LastStep(config_, record) && summary && summary->step == record.step &&
           summary->ending == EndingAt(record) &&
           folder_.HasWholeModelOf(record.step, DtypeWord(StoredTypeFor(config_.output.dtype))) &&
           (!HasAdapters(record) || folder_.HasWholeAdapterOf(record.step));
  }

  const RunConfig& config_;
  OtherRun other_run_;
  RunFolder& folder_;
};

}  // namespace

int64_t LastStep(const RunConfig& config, const RunRecord& record) {
  const int64_t stop_after = config.train.stop_after;
  return stop_after > 0 ? std::min(stop_after, record.steps) : record.steps;
}

Ending EndingAt(const RunRecord& record) {
  return record.step >= record.steps ? Ending::kFinished : Ending::kStopped;
}

absl::StatusOr<Start> FindStart(const RunConfig& config, const Job& job, const RunRecord& fresh,
                                OtherRun other_run, RunFolder& folder, const Peers& peers,
                                std::ostream& out) {
  FolderCheck check(config, other_run, folder);
  WEFT_RETURN_IF_ERROR(peers.Agree(peers.leads() ? check.Claim() : absl::OkStatus()));
  Start start = {.record = fresh};
  std::optional<RunRecord> before;
  if (other_run != OtherRun::kStartOver) {
    WEFT_ASSIGN_OR_RETURN(NewestCheckpoint newest, folder.checkpoints().Newest(peers));
    WarnOf(newest.passed_over, out);
    start.damaged = std::move(newest.passed_over);
    start.checkpoint = std::move(newest.checkpoint);
  }
  if (start.checkpoint) {
    WEFT_ASSIGN_OR_RETURN(before, RecordIn(*start.checkpoint));
    WEFT_RETURN_IF_ERROR(
        CheckHasItsBase(*start.checkpoint, *before, job, fresh.base_model.checksum));
    start.record = *before;
    start.record.settings = fresh.settings;
    start.record.data_rules = fresh.data_rules;
    start.record.steps = StepsAfterResume(*before, fresh, config.train.batch);
    start.record.base = fresh.base;
    start.record.base_model = fresh.base_model;
    start.record.output_dtype = fresh.output_dtype;
  }
  WEFT_ASSIGN_OR_RETURN(const std::string verdict,
                        peers.AskLeader([&]() -> absl::StatusOr<std::string> {
                          WEFT_RETURN_IF_ERROR(before ? check.Resume(*before, fresh, start)
                                                      : check.StartAfresh(start));
                          return start.is_done ? "done" : "";
                        }));
  start.is_done = !verdict.empty();
  if (before || start.is_done || config.checkpoint.from.empty()) return start;

  absl::StatusOr<Checkpoint> origin = OpenNamedCheckpoint(config.checkpoint.from, peers, out);
  WEFT_RETURN_IF_ERROR(WithContext(origin.status(), "checkpoint.from"));
  WEFT_ASSIGN_OR_RETURN(const RunRecord earlier, RecordIn(*origin));
  WEFT_RETURN_IF_ERROR(WithContext(
      CheckHasItsBase(*origin, earlier, job, fresh.base_model.checksum), "checkpoint.from"));
  const std::vector<std::string> changes = ModelChangesSince(*origin, earlier, job);
  if (!changes.empty() && other_run != OtherRun::kAcceptChanges) {
    return InvalidArgument("checkpoint.from: ", origin->path(),
                           ": is of a different model: ", absl::StrJoin(changes, "; "),
                           ". Give --accept_changes to start from it anyway");
  }
  start.accepted_changes.insert(start.accepted_changes.end(), changes.begin(), changes.end());
  if (ReadSameData(earlier, fresh))
    start.record.position = start.record.first_position = earlier.position;
  start.checkpoint = *std::move(origin);
  return start;
}

absl::Status BeginRun(const Start& start, RunFolder& folder, std::ostream& out) {
  if (!folder.locked()) {
    WEFT_RETURN_IF_ERROR(folder.Lock());
    if (folder.FindOutput())
      return InvalidArgument(folder.path(), ": another run has just used this folder");
  }
  if (start.sets_aside) {
    WEFT_ASSIGN_OR_RETURN(const std::string aside, folder.SetAside());
    out << "the earlier run is kept in " << aside << '\n';
  }
  for (const DamagedCheckpoint& damaged : start.damaged) {
    WEFT_ASSIGN_OR_RETURN(const std::string aside, folder.checkpoints().SetAside(damaged));
    out << "the damaged checkpoint is kept as " << aside << '\n';
  }
  for (const std::string& change : start.accepted_changes) out << "accepted: " << change << '\n';
  return folder.Begin(start.record);
}

absl::StatusOr<Checkpoint> OpenNamedCheckpoint(const std::string& path, const Peers& peers,
                                               std::ostream& warnings) {
  const bool is_one = PathExists(JoinPath(path, kManifestFile));
  for (const CheckpointSeries& series : {RunFolder(path).checkpoints(), CheckpointSeries(path)}) {
    if (is_one || !IsFolder(path)) break;
    WEFT_ASSIGN_OR_RETURN(NewestCheckpoint newest, series.Newest(peers));
    WarnOf(newest.passed_over, warnings);
    if (newest.checkpoint) return *std::move(newest.checkpoint);
  }
  if (!is_one) {
    return absl::NotFoundError(absl::StrCat(path, ": there is no checkpoint here: found no ",
                                            kManifestFile, " and no checkpoints/step-N"));
  }
  absl::StatusOr<Checkpoint> checkpoint = Checkpoint::Open(path, peers);
  if (!absl::IsDataLoss(checkpoint.status())) return checkpoint;
  return InvalidArgument("the checkpoint is damaged: ", checkpoint.status().message());
}

}  // namespace weft::trainer
