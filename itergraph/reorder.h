// The reordering that overlap and bucketing share.
#pragma once

#include <vector>

#include "absl/functional/function_ref.h"
#include "autograd/ir/graph.h"

namespace weft::itergraph {

// The waits of a collective, in the order of its results. They must stay next to each other.
std::vector<Node*> WaitsOf(const Node& collective);

struct Stretch {
  bool start_early = false;
  bool wait_late = false;
};

// Starts collectives as soon as their operands exist, and waits for them just before the first use
// of any result, as far as `stretch` says of each. Returns whether the order changed.
bool StretchCollectives(Graph& graph, absl::FunctionRef<Stretch(const Node&)> stretch);

}  // namespace weft::itergraph
