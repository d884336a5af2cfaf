#pragma once

#include <cstdint>
#include <optional>
#include <ostream>
#include <string_view>

#include "trainer/train/watch/metrics_log.h"

namespace weft::trainer {

// What the progress line measures a run against.
struct ProgressScale {
  int64_t steps = 0;
  std::string_view unit = "tokens";  // Of the rate.
  // The rate at an MFU of 100%, if it is known.
  std::optional<double> peak_tokens_per_s;
  // A GPU's arena. Otherwise the line shows this process's peak resident size.
  std::optional<int64_t> device_bytes;
};

// Shows how a run is going: one line that is redrawn on a terminal, and elsewhere a plain line
// every few seconds.
class Progress {
 public:
  Progress(std::ostream& out, bool terminal) : out_(out), terminal_(terminal) {}
  ~Progress() { EndLine(); }

  void set_scale(const ProgressScale& scale) { scale_ = scale; }
  // The first step always gets a line, and so does one that is `last`.
  void Report(const StepMetrics& metrics, bool last);
  // The stream, at the start of a line of its own.
  std::ostream& Message();

 private:
  void EndLine();

  std::ostream& out_;
  bool terminal_;
  ProgressScale scale_;
  bool has_shown_ = false;
  bool line_open_ = false;
  // Since the last line.
  int64_t pending_steps_ = 0;
  double pending_ms_ = 0;
  double pending_tokens_ = 0;
};

}  // namespace weft::trainer
