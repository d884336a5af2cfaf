// Says why a model does not fit in memory, and what would help. Both fail with kResourceExhausted.
#pragma once

#include <cstdint>

#include "absl/status/status.h"
#include "autograd/ir/graph.h"
#include "runtime/plan/plan.h"
#include "trainer/engine/options.h"

namespace weft {

// Compiling a large model takes a while, and its weights alone may show that it is no use.
absl::Status CheckWeightsFit(const Graph& model, const EngineOptions& options, int64_t limit);

// `memory` is that of the leanest plan, if it is over the limit.
absl::Status CheckPlanFits(const MemoryUse& memory, const Mesh& mesh, const EngineOptions& options,
                           int64_t limit);

}  // namespace weft
