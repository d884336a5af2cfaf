#include "trainer/train/train.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <memory>
#include <optional>
#include <set>
#include <utility>

#include "autograd/base/status.h"
#include "trainer/io/path.h"
#include "trainer/io/run_files.h"
#include "trainer/machine/host.h"
#include "trainer/models/folder/model_files.h"
#include "trainer/models/weight_export.h"
#include "trainer/train/resume/base_model.h"
#include "trainer/train/resume/checkpointer.h"
#include "trainer/train/resume/signals.h"
#include "trainer/train/run_header.h"
#include "trainer/train/validation.h"
#include "trainer/train/watch/metrics_log.h"
#include "trainer/train/watch/progress.h"

namespace weft::trainer {
namespace {

// A trace has these first steps of a launch, and the last one.
constexpr int64_t kStepsTraced = 3;

// What a process may ask all processes to do between two steps. The highest request wins.
enum Request { kContinue, kSave, kStopInTime, kStopForSignal /* and its number */ };

std::optional<double> ScalarOutput(const StepResult& result, std::string_view name) {
  const auto output = result.outputs.find(name);
  if (output == result.outputs.end()) return std::nullopt;
  return output->second.floats[0];
}

class Trainer {
 public:
  Trainer(const RunConfig& config, const Job& job, Feed& feed, const TrainReporting& reporting)
      : config_(config),
        job_(job),
        feed_(feed),
        peers_(job.options.communicator),
        profile_(reporting.profile),
        progress_(peers_.leads() ? reporting.out : nowhere_, reporting.terminal),
        folder_(config.output.dir) {}

  absl::Status Run(OtherRun other_run) {
    WEFT_RETURN_IF_ERROR(peers_.Agree(
        peers_.leads()
            ? folder_.CheckKeepsInputs(job_.task->path(), job_.lora ? job_.lora->file : "")
            : absl::OkStatus()));
    WEFT_ASSIGN_OR_RETURN(const RunRecord fresh, DescribeRun(config_, job_, feed_));
    WEFT_ASSIGN_OR_RETURN(Start start, FindStart(config_, job_, fresh, other_run, folder_, peers_,
                                                 progress_.Message()));
    run_ = start.record;
    resumed_from_ = run_.step;
    last_step_ = LastStep(config_, run_);
    if (start.is_done) {
      progress_.Message() << "nothing to do: the run has already "
                          << (last_step_ < run_.steps ? "come to train.stop_after" : "finished")
                          << ", and its model is in " << folder_.model_path() << '\n';
      return absl::OkStatus();
    }
    WEFT_RETURN_IF_ERROR(SetUp(start));
    start.checkpoint.reset();  // Its open files would keep their disk space once it is pruned.
    WEFT_RETURN_IF_ERROR(ValidateIfDue());
    last_step_end_ = Clock::now();
    while (run_.step < last_step_ && !interrupted()) {
      WEFT_RETURN_IF_ERROR(Step());
      WEFT_RETURN_IF_ERROR(ValidateIfDue());
    }
    return Finish();
  }

 private:
  using Clock = std::chrono::steady_clock;

  absl::Status SetUp(const Start& start) {
    const int64_t batch = config_.train.batch;
    const int64_t checked_steps = std::clamp<int64_t>(
        last_step_ - run_.step, 0, kTokensCheckedEarly / job_.task->shape().tokens / batch);
    WEFT_RETURN_IF_ERROR(feed_.Check(run_.position, checked_steps * batch));
    if (config_.data.has_validation()) {
      WEFT_ASSIGN_OR_RETURN(validation_, Validation::Open(config_, job_));
    }
    const Checkpoint* checkpoint = start.checkpoint ? &*start.checkpoint : nullptr;
    WEFT_ASSIGN_OR_RETURN(sources_, WeightSources::Find(job_, checkpoint));
    WEFT_ASSIGN_OR_RETURN(engine_, sources_->StartEngine(checkpoint));
    DeferStopSignals();
    if (peers_.leads()) {
      const std::string earlier =
          checkpoint == nullptr ? "" : JoinPath(checkpoint->path(), run_files::kModelFiles);
      WEFT_ASSIGN_OR_RETURN(model_files_, job_.task->FilesToExport(feed_.survey(), earlier));
      if (job_.lora) model_files_[model_files::kAdapterConfig] = sources_->AdapterConfigText(run_);
      WEFT_RETURN_IF_ERROR(BeginRun(start, folder_, progress_.Message()));
      if (!job_.layout_record.empty())
        WEFT_RETURN_IF_ERROR(folder_.WriteLayout(job_.layout_record));
      WEFT_ASSIGN_OR_RETURN(log_, MetricsLog::Open(folder_.path(), run_.step));
      if (config_.checkpoint.keep_best) {
        WEFT_ASSIGN_OR_RETURN(best_,
                              BestSteps::Open(folder_.path(), folder_.checkpoints(), run_.step));
      }
      PrintRunHeader(config_, job_, feed_, validation_ ? &validation_->data() : nullptr, *engine_,
                     start, progress_.Message());
      progress_.Message().flush();
      progress_.set_scale(ProgressScaleOf(config_, job_, *engine_, run_.steps));
    }
    checkpointer_.emplace(config_.checkpoint, folder_.checkpoints(), *engine_, peers_.leads(),
                          run_.step, model_files_, sources_->ForSaving());
    WEFT_ASSIGN_OR_RETURN(validated_step_,
                          LargestOfAll(log_ ? log_->validated_step().value_or(-1) : -1));
    return absl::OkStatus();
  }

  absl::Status Step() {
    const int64_t step = ++run_.step;
    const int64_t taken = step - resumed_from_;
    WEFT_ASSIGN_OR_RETURN(const Batch batch, feed_.BatchAt(run_.position, config_.train.batch));
    run_.position += config_.train.batch;
    if (feed_.scored() == 0)
      progress_.Message() << "warning: step " << step << " scores no token\n";
    const bool traced = config_.output.trace && (taken <= kStepsTraced || step == last_step_);
    WEFT_RETURN_IF_ERROR(engine_->SetTracing(traced));
    const double lr = LearningRate(config_.optim, step, run_.steps);
    const Clock::time_point started = Clock::now();
    WEFT_ASSIGN_OR_RETURN(const StepResult result, engine_->Step(batch, lr));
    engine_step_s_ = std::chrono::duration<double>(Clock::now() - started).count();
    if (awaiting_norm_) {
      awaiting_norm_->grad_norm = result.previous_grad_norm;
      WEFT_RETURN_IF_ERROR(Record(*std::exchange(awaiting_norm_, std::nullopt)));
    }

    WEFT_ASSIGN_OR_RETURN(const int64_t request, step == last_step_ ? kSave : AgreeOnRequest());
    const bool saves = request != kContinue || checkpointer_->IsDueAt(step);
    const bool flushes = saves || IsValidationDue();
    WEFT_ASSIGN_OR_RETURN(const double grad_norm, flushes ? engine_->Flush() : result.grad_norm);
    const Clock::time_point last_end = std::exchange(last_step_end_, Clock::now());
    const double seconds = std::chrono::duration<double>(last_step_end_ - last_end).count();
    if (taken == 1) first_step_s_ = SecondsSinceLaunch();
    if (taken == 1 && profile_) engine_->StartProfiling();
    const auto tokens = static_cast<double>(config_.train.batch * job_.task->shape().tokens);
    // A GPU times its ops only when asked to.
    const bool times_stalls =
        !engine_->device().starts_with("cuda") || traced || (profile_ && taken > 1);
    const StepMetrics metrics = {.step = step,
                                 .loss = *ScalarOutput(result, Model::kLoss),
                                 .grad_norm = grad_norm,
                                 .lr = lr,
                                 .step_ms = 1000 * seconds,
                                 .tokens_per_s = tokens / seconds,
                                 .comm_wait_ms = times_stalls ? 1000 * result.stall_seconds : NAN,
                                 .skipped = result.skipped,
                                 .epoch = static_cast<double>(run_.position - run_.first_position) /
                                          static_cast<double>(feed_.size()),
                                 .balance_loss = ScalarOutput(result, Model::kBalanceLoss),
                                 .expert_load = ScalarOutput(result, Model::kExpertLoad)};
    if (traced && (taken == kStepsTraced || step == last_step_)) WEFT_RETURN_IF_ERROR(WriteTrace());
    if (result.grad_norm_is_late && !flushes) {
      awaiting_norm_ = metrics;
      return absl::OkStatus();
    }
    WEFT_RETURN_IF_ERROR(Record(metrics));
    return saves ? StartSave() : absl::OkStatus();
  }

  absl::StatusOr<int64_t> LargestOfAll(int64_t own) {
    WEFT_ASSIGN_OR_RETURN(const double largest,
                          engine_->MaxOverProcesses(static_cast<double>(own)));
    return static_cast<int64_t>(largest);
  }

  int64_t OwnRequest() const {
    if (StopSignal() != 0) return kStopForSignal + StopSignal();
    // Every launch takes at least one step, however short its time. The time needed is doubled,
    // since both estimates may be off.
    const double needed_s = 2 * (engine_step_s_ + checkpointer_->SecondsToSave());
    if (config_.train.max_minutes > 0 && run_.step > resumed_from_ &&
        SecondsSinceLaunch() + needed_s >= 60 * config_.train.max_minutes) {
      return kStopInTime;
    }
    // If a background save has failed, ask for another, because starting one reports the failure.
    return checkpointer_->IsOverdue() || checkpointer_->has_failed() ? kSave : kContinue;
  }

  absl::StatusOr<int64_t> AgreeOnRequest() {
    WEFT_ASSIGN_OR_RETURN(request_, LargestOfAll(OwnRequest()));
    return request_;
  }

  bool interrupted() const { return request_ >= kStopInTime; }

  // Fails if the save before it did.
  absl::Status StartSave() {
    if (log_) WEFT_RETURN_IF_ERROR(log_->Sync());
    std::set<int64_t> spared = BestStepsToKeep();
    if (sources_->reads_the_checkpoint()) spared.insert(resumed_from_);
    return checkpointer_->Start(run_, spared);
  }

  std::set<int64_t> BestStepsToKeep() const { return best_ ? best_->Steps() : std::set<int64_t>(); }

  absl::Status Record(const StepMetrics& metrics) {
    progress_.Report(metrics, metrics.step == last_step_ || interrupted());
    if (log_) WEFT_RETURN_IF_ERROR(log_->Record(metrics));
    run_.skipped_steps += metrics.skipped ? 1 : 0;
    run_.skipped_in_a_row = metrics.skipped ? run_.skipped_in_a_row + 1 : 0;
    if (std::isfinite(metrics.grad_norm)) return absl::OkStatus();
    const std::string figures =
        absl::StrCat("the loss is ", metrics.loss, " and the gradient norm ", metrics.grad_norm);
    if (metrics.skipped && run_.skipped_in_a_row <= config_.optim.max_skipped_steps) {
      progress_.Message() << "warning: all ranks skip step " << metrics.step << ": " << figures
                          << '\n';
      return absl::OkStatus();
    }
    return absl::FailedPreconditionError(absl::StrCat(
        "training diverged at step ", metrics.step, ": ", figures,
        metrics.skipped ? absl::StrCat(", and that makes ", run_.skipped_in_a_row,
                                       " steps in a row, more than optim.max_skipped_steps")
                        : "",
        "; try a lower optim.lr"));
  }

  bool IsValidationDue() const {
    const int64_t every = config_.eval.every;
    return validation_ && run_.step > validated_step_ &&
           (run_.step == 0 || run_.step >= last_step_ || (every > 0 && run_.step % every == 0));
  }

  // A validation that is interrupted runs again when the run resumes.
  absl::Status ValidateIfDue() {
    if (!IsValidationDue() || interrupted()) return absl::OkStatus();
    WEFT_RETURN_IF_ERROR(engine_->SetTracing(false));
    WEFT_ASSIGN_OR_RETURN(const std::optional<ValidationLoss> result,
                          validation_->Run(*engine_, [&]() -> absl::StatusOr<bool> {
                            WEFT_RETURN_IF_ERROR(AgreeOnRequest().status());
                            return interrupted();
                          }));
    if (!result) return absl::OkStatus();
    validated_step_ = run_.step;
    progress_.Message() << "step " << run_.step << "  " << result->ToString() << '\n' << std::flush;
    // Before the metrics, so that a kill between the two leads to validating again. Step 0 has no
    // checkpoint, so it cannot be the best one.
    WEFT_ASSIGN_OR_RETURN(const bool offered,
                          best_&& run_.step > 0
                              ? best_->Offer({run_.step, result->loss, validation_->fingerprint()})
                              : false);
    if (log_) WEFT_RETURN_IF_ERROR(log_->RecordValidation(run_.step, result->loss));
    WEFT_ASSIGN_OR_RETURN(const int64_t is_best, LargestOfAll(offered ? 1 : 0));
    return is_best > 0 ? StartSave() : absl::OkStatus();
  }

  absl::Status WriteTrace() {
    WEFT_ASSIGN_OR_RETURN(const std::string trace, engine_->Trace());
    if (peers_.leads()) WEFT_RETURN_IF_ERROR(folder_.WriteTrace(trace));
    last_step_end_ = Clock::now();
    return absl::OkStatus();
  }

  absl::Status Finish() {
    WEFT_RETURN_IF_ERROR(StartSave());
    const absl::Status saved = checkpointer_->Finish();
    // A disk that is too full for a checkpoint may still have room for the model.
    const absl::Status exported = interrupted() ? absl::OkStatus() : ExportModel();
    WEFT_RETURN_IF_ERROR(saved);
    WEFT_RETURN_IF_ERROR(exported);
    if (const absl::Status pruned = checkpointer_->Prune(BestStepsToKeep()); !pruned.ok())
      progress_.Message() << "warning: " << pruned.message() << '\n';
    const std::optional<ValidatedStep> best =
        best_ && validation_ ? best_->Best(validation_->fingerprint()) : std::nullopt;
    if (best) {
      progress_.Message() << "the least valid_loss, " << best->loss << ", is that of "
                          << folder_.checkpoints().PathOf(best->step) << '\n';
    }
    if (const std::optional<int64_t> step = folder_.ModelStep(); interrupted() && step)
      progress_.Message() << folder_.model_path() << " still holds step " << *step << '\n';
    if (profile_) progress_.Message() << engine_->Profile();
    if (run_.skipped_in_a_row > 0) {
      progress_.Message() << "warning: the run ends with " << run_.skipped_in_a_row
                          << " skipped steps, so the model may have diverged\n";
    }
    progress_.Message().flush();
    WEFT_ASSIGN_OR_RETURN(const int64_t peak, LargestOfAll(PeakResidentBytes()));
    const RunSummary summary = {.ending = interrupted() ? Ending::kInterrupted : EndingAt(run_),
                                .step = run_.step,
                                .ranks = engine_->ranks(),
                                .resumed_from = resumed_from_,
                                .first_step_s = first_step_s_,
                                .planned_bytes = engine_->planned_bytes(),
                                .peak_rss_bytes = peak,
                                .skipped_steps = run_.skipped_steps,
                                .best = best};
    // Wait for this to be written, since a process that exits with a failure may end the others.
    WEFT_RETURN_IF_ERROR(
        peers_.Agree(peers_.leads() ? folder_.WriteSummary(summary) : absl::OkStatus()));
    if (!interrupted()) return absl::OkStatus();
    return absl::CancelledError(absl::StrCat(
        "interrupted by ",
        request_ == kStopInTime ? "train.max_minutes"
                                : StopSignalName(static_cast<int>(request_ - kStopForSignal)),
        run_.step == 0 ? " before the first step"
                       : " and saved as " + folder_.checkpoints().PathOf(run_.step),
        "; run it again to go on"));
  }

  absl::Status ExportModel() {
    const WeightExport weights = {job_.model, job_.lora, model_files_,
                                  sources_->ForExport(*engine_, peers_.leads()), peers_.leads()};
    if (job_.lora) {
      WEFT_RETURN_IF_ERROR(weights.WriteAdapter(folder_.adapter_path(), run_.step));
      progress_.Message() << "the adapter is in " << folder_.adapter_path()
                          << (sources_->keeps_the_base()
                                  ? "\n"
                                  : "; it does not fit model.path, which lacks its base\n");
    }
    WEFT_RETURN_IF_ERROR(
        weights.WriteModel({folder_.model_path(), run_.step, StoredTypeFor(config_.output.dtype)}));
    if (EndingAt(run_) == Ending::kStopped)
      progress_.Message() << "stopped after step " << run_.step << " of " << run_.steps << '\n';
    progress_.Message() << "the trained model is in " << folder_.model_path() << '\n';
    return absl::OkStatus();
  }

  const RunConfig& config_;
  const Job& job_;
  Feed& feed_;
  Peers peers_;
  bool profile_;
  std::ostream nowhere_{nullptr};
  Progress progress_;
  RunFolder folder_;
  // Only the first process has these three.
  std::optional<MetricsLog> log_;
  std::optional<BestSteps> best_;
  ModelFiles model_files_;

  std::optional<Validation> validation_;
  std::optional<WeightSources> sources_;
  std::unique_ptr<Engine> engine_;
  std::optional<Checkpointer> checkpointer_;

  RunRecord run_;
  int64_t resumed_from_ = 0;
  int64_t last_step_ = 0;
  int64_t validated_step_ = -1;
  int64_t request_ = kContinue;  // The latest that was agreed on.
  Clock::time_point last_step_end_;
  double engine_step_s_ = 0;
  double first_step_s_ = 0;
  std::optional<StepMetrics> awaiting_norm_;
};

}  // namespace

absl::Status Train(const RunConfig& config, const Job& job, const TrainReporting& reporting,
                   OtherRun other_run) {
  WEFT_ASSIGN_OR_RETURN(
      const auto feed,
      job.task->OpenFeed(DataSplit::kTrain, RunFolder(config.output.dir).OutputPaths()));
  return Trainer(config, job, *feed, reporting).Run(other_run);
}

}  // namespace weft::trainer
