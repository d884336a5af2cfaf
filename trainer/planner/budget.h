// What a whole run takes: time, GPU-hours and disk.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "trainer/io/json.h"
#include "trainer/planner/prediction.h"

namespace weft::trainer {

// It counts training steps alone: no start-up, validation, saving or restarts.
struct RunBudget {
  static RunBudget Of(const Prediction& prediction);

  double tokens_per_s() const { return static_cast<double>(step_tokens) / step_s; }
  double tokens_per_s_per_rank() const { return tokens_per_s() / static_cast<double>(ranks); }
  // Of `steps`, or of kStandInSteps.
  double tokens() const;
  double seconds() const;
  double rank_hours() const;

  // "GPU" or "rank".
  std::string device() const { return gpus ? "GPU" : "rank"; }
  std::vector<std::string> Sentences() const;
  Json ToJson() const;

  static constexpr int64_t kStandInSteps = 1000;

  int64_t ranks = 1;
  bool gpus = false;
  double step_s = 0;
  int64_t step_tokens = 0;
  std::string unit = "tokens";   // "examples" for a program that has no tokens, as with images.
  std::optional<int64_t> steps;  // Unknown under train.epochs, since a plan reads no data.
  int64_t checkpoint_bytes = 0;  // Of its tensors.
};

}  // namespace weft::trainer
