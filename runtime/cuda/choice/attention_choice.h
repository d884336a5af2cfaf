// Which kernel takes an attention node: cuDNN, or else Weft's tiles on tensor cores, or else its
// tiles in float32.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "autograd/base/types.h"
#include "autograd/ir/graph.h"
#include "runtime/cuda/choice/kernel_choice.h"

namespace weft::runtime::cuda {

inline constexpr std::string_view kCudnnKernel = "cudnn";
inline constexpr std::string_view kTensorTilesKernel = "tensor_tiles";
inline constexpr std::string_view kFloatTilesKernel = "tiled";

struct AttentionTraits {
  bool backward;
  bool bfloat16;
  bool dropout;
  bool packed;
  bool adjusts_scores;  // With a bias or a soft cap.
  bool whole_sequence;  // The rank has as many queries as keys.
  bool in_order;        // Query i is proven to see keys 0 to i.
  int64_t batch, length, heads, head_dim;
};

// Whether the node's first operand holds all of q, k and v, as [batch, position, 3, head, lane].
bool TakesOneQkv(const Node& node);
// The shapes of q and k, from those of a rank's shards of the node's first two operands.
std::array<Shape, 2> QueryAndKeyShapes(const Node& node, const Shape& first, const Shape& second);

// `first` and `second` are as for QueryAndKeyShapes.
AttentionTraits AttentionTraitsOf(const Node& node, const Shape& first, const Shape& second);

// Why the tensor-core tiles cannot run the node, or "" if they can.
std::string_view WhyNotOnTensorCores(const AttentionTraits& attention);

// Why cuDNN does not take the node; both are empty if it does. The first covers kinds of attention
// that cuDNN is never asked to run. The second covers limits of size and hardware, about which a
// run prints a warning.
std::string_view WhyUnsuitedToCudnn(const AttentionTraits& attention);
std::string_view WhyBeyondCudnn(const AttentionTraits& attention, const GpuTraits& gpu);

// cuDNN rounds lengths up to its tiles.
int64_t CudnnPaddedLength(int64_t length);
// To be deterministic, cuDNN's backward pass may keep the gradient of every score, in bfloat16.
int64_t CudnnScoreBytes(int64_t sequences, int64_t heads, int64_t length);

}  // namespace weft::runtime::cuda
