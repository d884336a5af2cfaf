// For tests: holds an IterGraph to the plain loop, on the reference interpreter.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "autograd/ir/graph.h"
#include "itergraph/iter_graph.h"
#include "itergraph/runner.h"

namespace weft::itergraph {

// The names of the nodes' first results, in order.
std::string Order(const Graph& graph);

struct Runs {
  std::vector<int> lengths = {1, 2, 6};  // One after another, on the same state.
  uint64_t seed = 1;
  int flush_one_in = 3;  // 0: never.
  bool use_cleanup = true;
};

// Runs `graph` and the plain loop over `step` on inputs that change with each step. All outputs,
// late ones too, must have the same bits, and so must all state whenever nothing is pending.
absl::Status CheckSameAsPlainLoop(const Graph& step, const IterGraph& graph, const Runs& runs = {});

}  // namespace weft::itergraph
