// Which GPU kernel takes a node. The CUDA back end runs the kernel that is named here, and the cost
// model prices it, so the two cannot disagree. Nothing in this folder needs CUDA.
#pragma once

#include <cstdint>
#include <string_view>

#include "autograd/ir/graph.h"

namespace weft::runtime::cuda {

// The defaults describe the GPU on which cuDNN supports the most kinds of attention.
struct GpuTraits {
  int compute_capability_major = 9;
  bool has_cudnn = true;
};

// The name of the only kernel of an op that is not in the table of kernel_choice.cc.
inline constexpr std::string_view kPlainKernel = "weft";

struct KernelChoice {
  std::string_view name;  // Such as "cudnn", "tensor_tiles" or "cublaslt".
  // Why attention or a product misses the fastest kernel. Empty if it does not.
  std::string_view why_slow;
  int64_t copied_bytes = 0;  // To and from the workspace, besides the op's own traffic.
};

// Decides from the largest shard, so the answer holds for all ranks.
KernelChoice ChooseKernel(const Node& node, const GpuTraits& gpu);

}  // namespace weft::runtime::cuda
