#include "trainer/train/progress.h"

#include <cmath>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

namespace weft {
namespace {

constexpr double kRedrawMs = 200;
constexpr double kPlainLineMs = 5000;

std::string Clock(double seconds) {
  const int64_t whole = std::llround(seconds);
  if (whole < 3600) return absl::StrFormat("%d:%02d", whole / 60, whole % 60);
  return absl::StrFormat("%d:%02d:%02d", whole / 3600, whole / 60 % 60, whole % 60);
}

}  // namespace

void Progress::Report(const StepMetrics& metrics) {
  ++pending_steps_;
  pending_ms_ += metrics.step_ms;
  pending_tokens_ += metrics.tokens_per_s * metrics.step_ms / 1000;
  const bool due = pending_ms_ >= (terminal_ ? kRedrawMs : kPlainLineMs);
  if (!due && metrics.step != 1 && metrics.step != steps_) return;

  const double seconds = std::exchange(pending_ms_, 0) / 1000;
  const double steps_left = static_cast<double>(steps_ - metrics.step);
  const std::string line = absl::StrFormat(
      "step %*d/%d  loss %.4f  %.0f tokens/s  %s left", absl::StrCat(steps_).size(), metrics.step,
      steps_, metrics.loss, std::exchange(pending_tokens_, 0) / seconds,
      Clock(seconds * steps_left / static_cast<double>(std::exchange(pending_steps_, 0))));
  out_ << (terminal_ ? absl::StrCat("\r", line, "\x1b[K") : line + "\n") << std::flush;
  line_open_ = terminal_;
}

std::ostream& Progress::Message() {
  EndLine();
  return out_;
}

void Progress::EndLine() {
  if (std::exchange(line_open_, false)) out_ << '\n';
}

}  // namespace weft
