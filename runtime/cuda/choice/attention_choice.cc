#include "runtime/cuda/choice/attention_choice.h"

#include "autograd/ops/attention.h"

namespace weft::runtime::cuda {
namespace {

// A batch can be run in parts, but one sequence cannot. This allows 32 heads at 8,192 tokens.
constexpr int64_t kMostScoreBytesOfOneSequence = int64_t{4} << 30;

// This mirrors the check in cuDNN's frontend: only Hopper takes heads above 128.
bool BackwardTakesHeadSize(int64_t head_dim, const GpuTraits& gpu) {
  return head_dim <= 128 || gpu.compute_capability_major == 9;
}

}  // namespace

// An op with separate q, k and v has k as its second operand, and only k has four axes there.
bool TakesOneQkv(const Node& node) { return node.operand(1)->rank() != 4; }

std::array<Shape, 2> QueryAndKeyShapes(const Node& node, const Shape& first, const Shape& second) {
  if (!TakesOneQkv(node)) return {first, second};
  const Shape& s = first;
  return {Shape{s[0], s[1], s[3], 1, s[4]}, Shape{s[0], s[1], s[3], s[4]}};
}

AttentionTraits AttentionTraitsOf(const Node& node, const Shape& first, const Shape& second) {
  const auto [q, k] = QueryAndKeyShapes(node, first, second);
  const auto mask = autograd::AttentionMask::Of(node);
  const Value& positions = *node.operand(mask.positions);
  // Only a backward op has out, lse and d_out before the positions.
  return {.backward = mask.positions > 3,
          .bfloat16 = node.operand(0)->dtype() == DType::kBF16,
          .dropout = node.attr<double>(kDropoutRate) > 0,
          .packed = mask.kind() == autograd::MaskKind::kPacked,
          .adjusts_scores = autograd::AttentionMask::Has(mask.bias) || mask.soft_cap > 0,
          .whole_sequence = q[1] == k[1] && q[1] == positions.shape()[0],
          .in_order = mask.kind() == autograd::MaskKind::kCausal &&
                      !autograd::AttentionMask::Has(mask.key_positions) &&
                      autograd::IsIota(positions),
          .batch = q[0],
          .length = q[1],
          .heads = q[2] * q[3],
          .head_dim = q[4]};
}

std::string_view WhyNotOnTensorCores(const AttentionTraits& attention) {
  if (!attention.bfloat16) return "it is in float32";
  return attention.head_dim > 256 ? "its head size is over 256" : "";
}

std::string_view WhyUnsuitedToCudnn(const AttentionTraits& attention) {
  if (const std::string_view why = WhyNotOnTensorCores(attention); !why.empty()) return why;
  if (attention.dropout) return "it has dropout";
  if (attention.packed) return "its rows are packed";
  if (attention.adjusts_scores) return "its scores have a bias or a soft cap";
  if (!attention.whole_sequence) return "a rank has only part of each sequence, as under cp";
  if (!attention.in_order) return "its mask is not plainly causal";
  if (attention.head_dim % 8 != 0) return "its head size is not a multiple of 8";
  if (attention.length < 2 || attention.batch * attention.heads * attention.head_dim == 0)
    return "it has fewer than two tokens";
  // Each sequence's float32 statistics must start at a multiple of 16 bytes.
  if (attention.length * attention.heads % 4 != 0)
    return "its heads times its tokens are not a multiple of 4";
  return "";
}

std::string_view WhyBeyondCudnn(const AttentionTraits& attention, const GpuTraits& gpu) {
  if (!gpu.has_cudnn) return "cuDNN is not installed";
  if (!attention.backward) return "";
  if (!BackwardTakesHeadSize(attention.head_dim, gpu))
    return "cuDNN has no backward pass for this head size on this GPU";
  if (CudnnScoreBytes(1, attention.heads, attention.length) > kMostScoreBytesOfOneSequence)
    return "one sequence would need over 4 GiB of workspace in cuDNN; more tp divides that";
  return "";
}

int64_t CudnnPaddedLength(int64_t length) { return CeilDiv(length, 128) * 128; }

int64_t CudnnScoreBytes(int64_t sequences, int64_t heads, int64_t length) {
  return sequences * heads * CudnnPaddedLength(length) * CudnnPaddedLength(length) * 2;
}

}  // namespace weft::runtime::cuda
