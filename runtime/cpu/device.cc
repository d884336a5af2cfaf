#include "runtime/cpu/device.h"

#include <algorithm>

#include "autograd/ir/collectives.h"
#include "runtime/cpu/kernel.h"
#include "runtime/cpu/math/thread_pool.h"

namespace weft::runtime {

bool HasCpuKernel(const Node& node) {
  return node.op().view || IsLocalCopy(node) || FindKernel(node) != nullptr;
}

int ThreadsPerRank(int ranks) { return std::max(AvailableCores() / ranks, 1); }

}  // namespace weft::runtime
