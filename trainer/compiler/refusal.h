// Says why a model does not fit in memory, and what would help. Both fail with kResourceExhausted.
#pragma once

#include <cstdint>

#include "absl/status/status.h"
#include "autograd/ir/graph.h"
#include "runtime/plan/plan.h"
#include "trainer/engine/options.h"

namespace weft::trainer {

// A quick check before compiling, which takes a while for a large model: the weights and the
// optimizer's state alone may be too large.
absl::Status CheckWeightsFit(const Graph& model, const EngineOptions& options, int64_t limit);

// Fails if `memory` is over the limit. It should then be that of the plan that needs the least.
absl::Status CheckPlanFits(const MemoryUse& memory, const Mesh& mesh, const EngineOptions& options,
                           int64_t limit);

}  // namespace weft::trainer
