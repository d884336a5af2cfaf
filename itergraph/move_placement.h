// Chooses where in the next step each moved node runs.
#pragma once

#include <vector>

#include "autograd/analysis/cost_model.h"
#include "autograd/ir/graph.h"
#include "itergraph/iter_graph.h"
#include "itergraph/step_analysis.h"

namespace weft::itergraph {

// `moved` marks nodes by position, and must include all that depends on a marked node. The costs
// decide only how early nodes start. Whatever they say, each update goes before the first read of
// its result.
std::vector<BlockMove> PlaceMovedNodes(const Graph& step, const StepAnalysis& analysis,
                                       const std::vector<bool>& moved, const CostModel& costs);

}  // namespace weft::itergraph
