// Checks, with the reference interpreter, that passes do not change what a graph computes.
#pragma once

#include <cstdint>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "autograd/ir/graph.h"
#include "autograd/passes/pass.h"
#include "autograd/reference/interpreter.h"

namespace weft {

// Passes only reorder float64 sums, so results should agree to far more digits than this.
inline constexpr double kPassTolerance = 1e-9;

// Runs `passes`. After each, the graph must verify and compute from `inputs` what it did at first.
// The error names the first pass and tensor that differ.
absl::Status RunAndCompare(absl::Span<const Pass> passes, Graph& graph, const Literals& inputs);

// Seeded values for every input of a graph, exact in its element type. Floats lie in ±[0.25, 1.25),
// and are positive where the name starts with "positive" or ends with "variance". Integers lie in
// [-1, 5), but a scalar one is from 1 to 4.
Literals RandomInputs(const Graph& graph, uint64_t seed);

}  // namespace weft
