// The CPU, as the compiler sees it.
#pragma once

#include "autograd/ir/graph.h"

namespace weft::runtime {

// Whether the CPU runs `node` as it is; if not, decompose it.
bool HasCpuKernel(const Node& node);

// An equal share of the cores that this process may use, and at least 1.
int ThreadsPerRank(int ranks);

}  // namespace weft::runtime
