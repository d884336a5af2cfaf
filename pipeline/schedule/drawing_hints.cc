#include "pipeline/schedule/drawing_hints.h"

#include <algorithm>
#include <set>
#include <string>

namespace weft::pipeline {

DrawingHints::DrawingHints(const Simulation& simulation) : shortest(simulation.makespan) {
  int last_microbatch = 0;
  for (const std::vector<TimedAction>& row : simulation.rows) {
    std::set<int> stages;
    for (const auto& [action, start, end] : row) {
      stages.insert(action.stage);
      last_microbatch = std::max(last_microbatch, action.microbatch);
      if (end == start) continue;
      has_kind[static_cast<size_t>(action.kind)] = true;
      shortest = std::min(shortest, end - start);
    }
    has_chunks |= stages.size() > 1;
    is_second_shade.resize(std::max<size_t>(is_second_shade.size(), *stages.rbegin() + 1));
    for (int chunk = 0; const int stage : stages) is_second_shade[stage] = chunk++ % 2 == 1;
  }
  microbatch_digits = static_cast<int>(std::to_string(last_microbatch).size());
}

}  // namespace weft::pipeline
