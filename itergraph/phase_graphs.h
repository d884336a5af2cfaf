// Makes setup, cleanup and flush from main, so that they always agree with it.
#pragma once

#include <memory>

#include "autograd/ir/graph.h"
#include "itergraph/cut_step.h"
#include "itergraph/phase.h"

namespace weft::itergraph {

// `step` must be parted.
std::unique_ptr<Graph> MakePhaseGraph(const CutStep& step, Phase phase);

}  // namespace weft::itergraph
