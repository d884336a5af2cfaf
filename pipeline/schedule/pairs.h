// DualPipe runs one microbatch's forward together with another's backward, so that each computes
// while the other communicates. Such a pair starts when both have their inputs, and hands on both
// results at its end.
#pragma once

#include <optional>
#include <vector>

#include "pipeline/schedule/schedule.h"
#include "pipeline/schedule/simulate.h"

namespace weft::pipeline {

// What a rank does next: one action, or a pair.
struct Turn {
  Action action;
  std::optional<Action> partner;
};

// Pairs each F with a B that follows it directly, except where the ranks would then wait for each
// other. Returns the turns of all ranks, by when they end.
std::vector<Turn> PairedTurns(const Schedule& schedule, const PipelineCosts& costs);

}  // namespace weft::pipeline
