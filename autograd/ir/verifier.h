#pragma once

#include "absl/status/status.h"
#include "autograd/ir/graph.h"

namespace weft {

// Checks all that the IR promises: names are unique, nodes follow their operands and control edges,
// types are as inferred, layouts are possible, each collective has one wait, and each update fits
// what it replaces. The message names the node.
absl::Status Verify(const Graph& graph);

}  // namespace weft
