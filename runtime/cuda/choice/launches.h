// What a node launches on a GPU, and what each launch moves to and from memory. The cost model
// prices these, and `weft plan` lists them.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "autograd/ir/graph.h"
#include "runtime/cuda/choice/kernel_choice.h"

namespace weft::runtime::cuda {

// The launches of one kernel by one node. Any copies or second passes that the op needs are listed
// as separate kernels.
struct Launches {
  std::string_view name;  // Empty for the op's main kernel.
  int64_t count = 1;
  int64_t bytes = 0;  // Summed over all the launches.
  // It does the arithmetic of a product or of attention, or a part of that.
  bool multiplies = false;
};

// The launches for the node's largest shard, with the main kernel first.
std::vector<Launches> LaunchesOf(const Node& node, const KernelChoice& kernel);

}  // namespace weft::runtime::cuda
