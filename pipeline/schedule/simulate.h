// Simulates a schedule with given costs, to find its bubble and its peak memory.
#pragma once

#include <vector>

#include "pipeline/schedule/schedule.h"

namespace weft {

// For one microbatch, in any unit of time and any unit of memory.
struct StageCost {
  double f = 1;
  double i = 1;
  double w = 1;
  double memory = 1;      // What F leaves in use.
  double w_memory = 0.5;  // What is still in use after I, until W.

  double TimeOf(ActionKind kind) const;
  // The memory in use with `before_i` microbatches between F and I, and `before_w` between I and W.
  double Held(int before_i, int before_w) const { return before_i * memory + before_w * w_memory; }
};

struct PipelineCosts {
  std::vector<StageCost> stages;
  double comm = 0;  // The delay of a send from one rank to another.
};

struct TimedAction {
  Action action;
  double start;
  double end;
};

struct Simulation {
  std::vector<std::vector<TimedAction>> rows;
  // All the actions, by when they end. Each comes after those that it needs, even at no cost.
  std::vector<Action> order;
  double makespan = 0;
  double span = 0;         // The longest that a rank takes from its first action to its last.
  double bubble = 0;       // The idle share of `span`, averaged over the ranks.
  double peak_memory = 0;  // On the rank that needs most.
};

// `costs` must have an entry for each stage.
Simulation Simulate(const Schedule& schedule, const PipelineCosts& costs);

}  // namespace weft
