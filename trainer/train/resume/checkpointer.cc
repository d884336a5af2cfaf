#include "trainer/train/resume/checkpointer.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "autograd/base/status.h"
#include "trainer/io/path.h"
#include "trainer/io/run_files.h"

namespace weft::trainer {
namespace {

// Until a save has been timed, assume that it writes a rank's whole arena to a slow disk.
constexpr double kAssumedBytesPerSecond = 200e6;

bool Divides(int64_t every, int64_t step) { return every > 0 && step % every == 0; }

}  // namespace

Checkpointer::Checkpointer(const RunConfig::Checkpoint& settings, CheckpointSeries series,
                           Engine& engine, bool leads, int64_t saved_step,
                           const ModelFiles& model_files, SaveOptions options)
    : settings_(settings),
      series_(std::move(series)),
      engine_(engine),
      leads_(leads),
      saved_step_(saved_step),
      options_(std::move(options)),
      seconds_(static_cast<double>(engine.planned_bytes()) / kAssumedBytesPerSecond) {
  for (const auto& [name, contents] : model_files)
    options_.attachments[JoinPath(run_files::kModelFiles, name)] = contents;
}

Checkpointer::~Checkpointer() { engine_.FinishSave().IgnoreError(); }

bool Checkpointer::IsDueAt(int64_t step) const {
  return Divides(settings_.every, step) || Divides(settings_.keep_every, step);
}

bool Checkpointer::IsOverdue() const {
  const std::chrono::duration<double, std::ratio<60>> since = Clock::now() - saved_at_;
  return settings_.every_minutes > 0 && since.count() >= settings_.every_minutes;
}

double Checkpointer::SecondsToSave() const { return seconds_ * (is_writing_ ? 2 : 1); }

absl::Status Checkpointer::Start(const RunRecord& record, const std::set<int64_t>& spared) {
  if (record.step == saved_step_) return absl::OkStatus();
  WEFT_RETURN_IF_ERROR(Finish());
  saved_step_ = record.step;
  saved_at_ = Clock::now();
  is_writing_ = true;
  SaveOptions options = options_;
  options.attachments.emplace(run_files::kRecord, record.ToText());
  // A later launch may have another keep_every.
  if (Divides(settings_.keep_every, record.step))
    options.attachments.emplace(kKeepFile,
                                "Weft never removes a checkpoint that holds this file.\n");
  options.done = [this, spared, started = saved_at_](const absl::Status& status) {
    if (status.ok()) Prune(spared).IgnoreError();  // The last one tries again, and reports.
    seconds_ = std::chrono::duration<double>(Clock::now() - started).count();
    has_failed_ = !status.ok();
    is_writing_ = false;
  };
  return engine_.StartSave(series_.PathOf(record.step), std::move(options));
}

absl::Status Checkpointer::Prune(const std::set<int64_t>& spared) const {
  return leads_ ? series_.Prune(settings_.keep, spared) : absl::OkStatus();
}

absl::Status Checkpointer::Finish() {
  absl::Status status = engine_.FinishSave();
  if (status.ok()) return status;
  return {status.code(), absl::StrCat("step ", saved_step_, " could not be saved: ",
                                      status.message(), "; earlier checkpoints are untouched")};
}

}  // namespace weft::trainer
