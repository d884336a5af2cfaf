// Which of a run's checkpoints have the least validation loss. weft-best.json keeps the list.
#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "trainer/checkpoint/series.h"

namespace weft::trainer {

struct ValidatedStep {
  int64_t step = 0;
  double loss = 0;
  // Names what was validated on. Losses on different data cannot be compared.
  std::string data;
};

// For the process that owns the run's folder.
class BestSteps {
 public:
  // Forgets the steps after `step`, which the run will take again, and those with no checkpoint.
  static absl::StatusOr<BestSteps> Open(const std::string& folder, CheckpointSeries series,
                                        int64_t step);

  // Whether this is a new best. If so it is on the list, and the caller must save that step.
  absl::StatusOr<bool> Offer(const ValidatedStep& validated);

  // Steps from before the run kept a list count as validated on `data`.
  std::optional<ValidatedStep> Best(const std::string& data) const;
  // The best step for each validation set that the run has used.
  std::set<int64_t> Steps() const;

 private:
  BestSteps(std::string path, CheckpointSeries series)
      : path_(std::move(path)), series_(std::move(series)) {}

  std::optional<ValidatedStep> BestOn(const std::string& data) const;
  bool IsSaved(const ValidatedStep& validated) const;
  absl::Status Write() const;

  std::string path_;
  CheckpointSeries series_;
  // A former best stays here while its checkpoint does, in case the next one is never saved.
  std::vector<ValidatedStep> steps_;
};

}  // namespace weft::trainer
