// Which GPU kernel takes a node. The kernels and the cost model both decide by the rules in this
// folder, so a prediction prices what would run. None of it makes a CUDA call.
#pragma once

#include <cstdint>
#include <string_view>

#include "autograd/ir/graph.h"

namespace weft::cuda {

// The defaults describe the GPU on which cuDNN takes the most.
struct GpuTraits {
  int compute_capability_major = 9;
  bool has_cudnn = true;
};

struct KernelChoice {
  std::string_view name;  // "cudnn" or "tiled" for attention, "cublaslt" for products, else "weft".
  // Why attention or a product misses the fast tensor-core kernels. Empty if it does not.
  std::string_view why_slow;
  int64_t copied_bytes = 0;  // To and from the workspace, besides the op's own traffic.
};

// For the largest shard, as the cost model counts.
KernelChoice ChooseKernel(const Node& node, const GpuTraits& gpu);

}  // namespace weft::cuda
