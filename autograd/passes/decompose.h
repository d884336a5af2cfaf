#pragma once

#include <functional>

#include "autograd/ir/graph.h"
#include "autograd/passes/pass.h"

namespace weft {

// "decompose": replaces each node that is not `supported` by its op's decomposition, again and
// again. One that is neither supported nor decomposable is an error. Runs before partitioning.
Pass DecomposePass(std::function<bool(const Node&)> supported);

}  // namespace weft
