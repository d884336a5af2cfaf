#include "trainer/train/watch/progress.h"

#include <cmath>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "autograd/base/types.h"
#include "trainer/machine/host.h"

namespace weft::trainer {
namespace {

constexpr double kRedrawMs = 200;
constexpr double kPlainLineMs = 5000;

std::string Clock(double seconds) {
  const int64_t whole = std::llround(seconds);
  if (whole < 3600) return absl::StrFormat("%d:%02d", whole / 60, whole % 60);
  return absl::StrFormat("%d:%02d:%02d", whole / 3600, whole / 60 % 60, whole % 60);
}

}  // namespace

void Progress::Report(const StepMetrics& metrics, bool last) {
  ++pending_steps_;
  pending_ms_ += metrics.step_ms;
  pending_tokens_ += metrics.tokens_per_s * metrics.step_ms / 1000;
  const bool due = pending_ms_ >= (terminal_ ? kRedrawMs : kPlainLineMs);
  if (std::exchange(has_shown_, true) && !due && !last) return;

  const double seconds = std::exchange(pending_ms_, 0) / 1000;
  const double tokens_per_s = std::exchange(pending_tokens_, 0) / seconds;
  const double step_s = seconds / static_cast<double>(std::exchange(pending_steps_, 0));
  std::string line =
      absl::StrFormat("step %*d/%d  loss %.4f  %.0f %s/s", absl::StrCat(scale_.steps).size(),
                      metrics.step, scale_.steps, metrics.loss, tokens_per_s, scale_.unit);
  if (scale_.peak_tokens_per_s)
    absl::StrAppendFormat(&line, "  MFU %.0f%%", 100 * tokens_per_s / *scale_.peak_tokens_per_s);
  absl::StrAppend(&line, "  memory ",
                  BytesToString(scale_.device_bytes.value_or(PeakResidentBytes())), "  ",
                  Clock(step_s * static_cast<double>(scale_.steps - metrics.step)), " left");
  absl::StrAppendFormat(&line, "  epoch %.2f  lr %.2e  grad_norm %.3g", metrics.epoch, metrics.lr,
                        metrics.grad_norm);
  if (metrics.expert_load) absl::StrAppendFormat(&line, "  expert_load %.2f", *metrics.expert_load);
  // A line that wrapped could not be redrawn, so a narrow terminal is told to cut it off.
  out_ << (terminal_ ? absl::StrCat("\r\x1b[?7l", line, "\x1b[K\x1b[?7h") : line + "\n")
       << std::flush;
  line_open_ = terminal_;
}

std::ostream& Progress::Message() {
  EndLine();
  return out_;
}

void Progress::EndLine() {
  if (std::exchange(line_open_, false)) out_ << '\n' << std::flush;
}

}  // namespace weft::trainer
