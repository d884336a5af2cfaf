// Hides the end of a step under the start of the next. Nothing follows a step's last gathers, so
// they and their updates move to just before the layers that read them:
//
//   before   forward 1, forward 2, backward, update 1, gather 1, update 2, gather 2
//   after    update 1, gather 1, update 2, start of gather 2, forward 1, wait, forward 2, backward
#pragma once

#include "absl/status/statusor.h"
#include "autograd/analysis/cost_model.h"
#include "itergraph/iter_graph.h"

namespace weft {

// Moves the optimizer to where the next step needs each parameter, and returns whether it did.
//
// If the updates do not depend on the gradients' norm, two more things move: the gradient
// reductions that backward cannot hide, and the weight gradients that later pipeline ranks compute
// after the first has finished. The norm then moves with them, so it must be a late output.
//
// Carried values stay in memory all step, so nothing moves unless that hides a transfer or fills a
// pipeline's bubble. Nor does it if something has moved already. Run "split-updates" on the step
// first, or each whole update runs before the first read of any of its parameters.
absl::StatusOr<bool> MoveTailToNextStep(IterGraph& graph, const CostModel& costs);

}  // namespace weft
