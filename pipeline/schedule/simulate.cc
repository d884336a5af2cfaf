#include "pipeline/schedule/simulate.h"

#include <algorithm>

#include "pipeline/schedule/dependencies.h"
#include "pipeline/schedule/in_flight.h"

namespace weft {

double StageCost::TimeOf(ActionKind kind) const {
  using enum ActionKind;
  if (kind == kForward) return f;
  if (kind == kBackward) return i + w;
  return kind == kInput ? i : w;
}

Simulation Simulate(const Schedule& schedule, const PipelineCosts& costs) {
  const pipeline::Handoffs handoffs(schedule);
  const std::vector<int> placement = schedule.Placement();
  const std::vector<int> turns = pipeline::ExecutionOrder(schedule);
  std::vector<double> made_at(handoffs.size());
  std::vector<TimedAction> timed_actions;
  timed_actions.reserve(turns.size());

  Simulation simulation;
  simulation.rows.resize(schedule.ranks());
  double idle = 0;
  for (const int rank : turns) {
    std::vector<TimedAction>& row = simulation.rows[rank];
    const Action& action = schedule.rows[rank][row.size()];
    double start = row.empty() ? 0 : row.back().end;
    if (const std::optional<int> input = handoffs.NeededBy(action)) {
      const bool is_local = placement[handoffs.StageOf(*input)] == rank;
      start = std::max(start, made_at[*input] + (is_local ? 0 : costs.comm));
    }
    if (!row.empty()) idle += start - row.back().end;
    const double end = start + costs.stages[action.stage].TimeOf(action.kind);
    if (const std::optional<int> output = handoffs.MadeBy(action)) made_at[*output] = end;
    row.push_back({action, start, end});
    timed_actions.push_back(row.back());
    simulation.makespan = std::max(simulation.makespan, end);
    simulation.span = std::max(simulation.span, end - row.front().start);
  }
  for (const std::vector<TimedAction>& row : simulation.rows)
    idle += simulation.span - (row.back().end - row.front().start);
  if (simulation.span > 0) simulation.bubble = idle / schedule.ranks() / simulation.span;
  for (const double peak : pipeline::PeakMemoryByRank(schedule, costs.stages))
    simulation.peak_memory = std::max(simulation.peak_memory, peak);

  // No action ends before one that it needs, and a stable sort keeps ties in dependency order.
  std::ranges::stable_sort(timed_actions, {}, &TimedAction::end);
  simulation.order.reserve(timed_actions.size());
  for (const TimedAction& timed : timed_actions) simulation.order.push_back(timed.action);
  return simulation;
}

}  // namespace weft
