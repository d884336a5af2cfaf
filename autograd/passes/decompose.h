// "decompose": rewrites the ops that cannot run as they are in terms of simpler ones.
//
//   %y = swiglu %gate, %up    =>     %s = sigmoid %gate
//                                    %silu = mul %gate, %s
//                                    %y = mul %silu, %up
#pragma once

#include <functional>

#include "autograd/ir/graph.h"
#include "autograd/passes/pass.h"

namespace weft {

// Replaces each node that is not `supported` by its op's decomposition, until all are supported.
// A node that is neither supported nor decomposable is an error. Run it before partitioning.
Pass DecomposePass(std::function<bool(const Node&)> supported);

}  // namespace weft
