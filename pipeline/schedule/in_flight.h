// What a schedule keeps in memory as it goes.
#pragma once

#include <algorithm>
#include <vector>

#include "absl/types/span.h"
#include "pipeline/schedule/schedule.h"
#include "pipeline/schedule/simulate.h"

namespace weft::pipeline {

// The microbatches that have had their F, but not yet all of their backward.
struct InFlight {
  void Advance(ActionKind kind) {
    using enum ActionKind;
    if (kind == kForward) ++before_i;
    if (kind == kInput || kind == kBackward) --before_i;
    if (kind == kInput) ++before_w;
    if (kind == kWeight) --before_w;
  }

  int before_i = 0;
  int before_w = 0;
};

// The most that each rank holds between two actions.
inline std::vector<double> PeakMemoryByRank(const Schedule& schedule,
                                            absl::Span<const StageCost> stages) {
  // Counting microbatches, rather than summing their sizes, keeps rounding errors from
  // accumulating.
  std::vector<InFlight> in_flight(stages.size());
  const auto held_by = [&](int stage) {
    return stages[stage].Held(in_flight[stage].before_i, in_flight[stage].before_w);
  };
  std::vector<double> peaks;
  for (const std::vector<Action>& row : schedule.rows) {
    double held = 0;
    double& peak = peaks.emplace_back();
    for (const Action& action : row) {
      held -= held_by(action.stage);
      in_flight[action.stage].Advance(action.kind);
      held += held_by(action.stage);
      peak = std::max(peak, held);
    }
  }
  return peaks;
}

}  // namespace weft::pipeline
