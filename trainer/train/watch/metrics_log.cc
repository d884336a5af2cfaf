#include "trainer/train/watch/metrics_log.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/time/clock.h"
#include "autograd/base/status.h"
#include "trainer/checkpoint/disk.h"
#include "trainer/io/path.h"
#include "trainer/io/run_files.h"
#include "trainer/train/watch/tensorboard.h"

namespace weft::trainer {
namespace {

// JSON has no word for NaN or infinity.
Json IfFinite(double x) { return std::isfinite(x) ? Json(x) : Json(); }

std::optional<int64_t> StepOf(const Json& line) { return FieldOf(line, "step").integer(); }

absl::Duration DurationOf(const Json& line) {
  return absl::Milliseconds(FieldOf(line, "step_ms").number().value_or(0));
}

// Visits the lines of the steps up to `last`, and returns where the last of them ends. A kill may
// have left half a line at the end of the file.
int64_t ForEachLine(const std::string& path, int64_t last,
                    absl::FunctionRef<void(const Json&)> visit) {
  std::ifstream file(path, std::ios::binary);
  int64_t read = 0;
  int64_t end = 0;
  for (std::string text; std::getline(file, text);) {
    read += std::ssize(text) + 1;
    const Json line = ParseJson(text).value_or(Json());
    if (!StepOf(line)) continue;
    if (StepOf(line) > last) break;
    visit(line);
    end = read;
  }
  return end;
}

}  // namespace

absl::Status MetricsLog::File::Append(std::string_view bytes) {
  if (!stream.is_open()) stream.open(path, std::ios::binary | std::ios::app);
  if (stream << bytes << std::flush) return absl::OkStatus();
  return FileError(path, "write", errno);
}

absl::StatusOr<MetricsLog> MetricsLog::Open(const std::string& folder, int64_t step) {
  // The event file is rebuilt from the lines, so that the two cannot disagree after a kill.
  WEFT_ASSIGN_OR_RETURN(const std::vector<std::string> names, ListFolder(folder));
  for (const std::string& name : names) {
    if (IsOwnEventFile(name)) WEFT_RETURN_IF_ERROR(RemovePath(JoinPath(folder, name)));
  }
  MetricsLog log;
  log.lines_.path = JoinPath(folder, run_files::kMetrics);
  log.events_.path = JoinPath(folder, NewEventFileName(absl::Now()));
  WEFT_RETURN_IF_ERROR(log.lines_.Append(""));
  WEFT_RETURN_IF_ERROR(log.Replay(step > 0 ? step : -1));
  return log;
}

std::map<int64_t, double> MetricsLog::ValidationLosses(const std::string& folder, int64_t last) {
  std::map<int64_t, double> losses;
  ForEachLine(JoinPath(folder, run_files::kMetrics), last, [&](const Json& line) {
    if (const auto loss = FieldOf(line, "valid_loss").number()) losses[*StepOf(line)] = *loss;
  });
  return losses;
}

absl::Status MetricsLog::Replay(int64_t step) {
  absl::Time time = absl::Now();
  const int64_t end =
      ForEachLine(lines_.path, step, [&](const Json& line) { time -= DurationOf(line); });
  // The last line's end is written anew, since an editor may have dropped it.
  if (truncate(lines_.path.c_str(), std::max<int64_t>(end - 1, 0)) != 0)
    return FileError(lines_.path, "write", errno);
  if (end > 0) WEFT_RETURN_IF_ERROR(lines_.Append("\n"));
  absl::Status status = events_.Append(OpeningEvents(time));
  ForEachLine(lines_.path, step,
              [&](const Json& line) { status.Update(AddEvent(line, time += DurationOf(line))); });
  return status;
}

absl::Status MetricsLog::Record(const StepMetrics& metrics) {
  Json line = Json::Object{{"step", metrics.step},
                           {"loss", IfFinite(metrics.loss)},
                           {"grad_norm", IfFinite(metrics.grad_norm)},
                           {"lr", metrics.lr},
                           {"step_ms", metrics.step_ms},
                           {"tokens_per_s", metrics.tokens_per_s},
                           {"comm_wait_ms", IfFinite(metrics.comm_wait_ms)}};
  if (metrics.balance_loss) line.Set("balance_loss", IfFinite(*metrics.balance_loss));
  if (metrics.expert_load) line.Set("expert_load", IfFinite(*metrics.expert_load));
  if (metrics.skipped) line.Set("skipped", true);
  return Append(line);
}

absl::Status MetricsLog::RecordValidation(int64_t step, double loss) {
  return Append(Json::Object{{"step", step}, {"valid_loss", IfFinite(loss)}});
}

absl::Status MetricsLog::Sync() const { return weft::trainer::Sync(lines_.path); }

absl::Status MetricsLog::Append(const Json& line) {
  WEFT_RETURN_IF_ERROR(lines_.Append(line.Dump() + "\n"));
  return AddEvent(line, absl::Now());
}

absl::Status MetricsLog::AddEvent(const Json& line, absl::Time time) {
  if (line.Find("valid_loss") != nullptr) validated_step_ = StepOf(line);
  std::vector<std::pair<std::string_view, double>> scalars;
  for (const auto& [name, value] : *line.object()) {
    if (name != "step" && value.number()) scalars.emplace_back(name, *value.number());
  }
  return events_.Append(ScalarsEvent(time, *StepOf(line), scalars));
}

}  // namespace weft::trainer
