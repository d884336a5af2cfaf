// What an action needs from other stages. The validator and the simulator share these rules.
#pragma once

#include <optional>
#include <vector>

#include "pipeline/schedule/schedule.h"

namespace weft::pipeline {

// Numbers the values that stages hand on: an activation and a gradient for each stage and
// microbatch.
class Handoffs {
 public:
  explicit Handoffs(const Schedule& schedule)
      : stages_(schedule.stages()), microbatches_(schedule.microbatches()) {}

  int size() const { return 2 * stages_ * microbatches_; }
  int StageOf(int handoff) const { return handoff / 2 / microbatches_; }

  std::optional<int> MadeBy(const Action& action) const {
    if (action.kind == ActionKind::kWeight) return std::nullopt;
    return 2 * (action.stage * microbatches_ + action.microbatch) +
           (action.kind == ActionKind::kForward ? 0 : 1);
  }

  std::optional<int> NeededBy(Action action) const {
    action.stage += action.kind == ActionKind::kForward ? -1 : 1;
    if (action.stage < 0 || action.stage == stages_) return std::nullopt;
    return MadeBy(action);
  }

 private:
  int stages_;
  int microbatches_;
};

// Executes the rows in an order that respects their dependencies, and returns the rank of each
// action in that order. If the ranks deadlock, some actions are missing from the result. The
// schedule must have all its actions.
std::vector<int> ExecutionOrder(const Schedule& schedule);

}  // namespace weft::pipeline
