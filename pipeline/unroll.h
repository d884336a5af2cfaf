#pragma once

#include <vector>

#include "absl/status/status.h"
#include "autograd/ir/graph.h"
#include "pipeline/schedule/pairs.h"

namespace weft::pipeline {

// The order in which stages work on microbatches, over all ranks.
struct ActionOrder {
  std::vector<Turn> turns;
  std::vector<int> placement;
};

// Removes the microbatch axis, and repeats the loop body once for each microbatch. With an `order`,
// which needs "split-backward" to have run, the repeats follow it. Without one, each microbatch
// runs forward and backward before the next starts. The two actions of a pair take turns: each runs
// until it would have to wait for an exchange of tokens.
absl::Status Unroll(Graph& graph, const ActionOrder* order);

}  // namespace weft::pipeline
