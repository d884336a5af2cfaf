// metrics.jsonl, and the same figures for TensorBoard.
#pragma once

#include <cstdint>
#include <fstream>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "trainer/io/json.h"

namespace weft::trainer {

struct StepMetrics {
  int64_t step;
  double loss;
  double grad_norm;
  double lr;
  double step_ms;
  double tokens_per_s;
  double comm_wait_ms;  // NaN if it was not measured.
  bool skipped = false;
  double epoch = 0;  // Passes over the data so far. Only the progress line shows it.
  // Set for a mixture of experts.
  std::optional<double> balance_loss;
  std::optional<double> expert_load;
};

class MetricsLog {
 public:
  // Keeps what the folder has of the steps up to `step`, and drops what a killed run wrote after.
  // At step 0 it keeps nothing, since the run may be starting from other weights this time.
  static absl::StatusOr<MetricsLog> Open(const std::string& folder, int64_t step);

  // By step, up to `last`.
  static std::map<int64_t, double> ValidationLosses(const std::string& folder, int64_t last);

  // Each line is written out at once.
  absl::Status Record(const StepMetrics& metrics);
  absl::Status RecordValidation(int64_t step, double loss);
  // Flushes the lines to the disk, so that no checkpoint can be ahead of them.
  absl::Status Sync() const;

  // The latest step that has a validation loss.
  std::optional<int64_t> validated_step() const { return validated_step_; }

 private:
  struct File {
    absl::Status Append(std::string_view bytes);

    std::string path;
    std::ofstream stream;
  };

  MetricsLog() = default;

  absl::Status Replay(int64_t step);
  absl::Status Append(const Json& line);
  absl::Status AddEvent(const Json& line, absl::Time time);

  File lines_;
  File events_;
  std::optional<int64_t> validated_step_;
};

}  // namespace weft::trainer
