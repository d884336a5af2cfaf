#include "autograd/ops/huge_masks.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "autograd/ops/attention.h"
#include "autograd/ops/attention_bounds.h"
#include "autograd/ops/support.h"

namespace weft::autograd {
namespace {

constexpr double kHidingBias = -std::numeric_limits<double>::infinity();
// From this on, float32 has steps of 64 or more, and so rounds away any usual dot product.
constexpr double kSwampingBias = 0x1p29;
// This rounds away every dot product, in float64 too.
constexpr double kSurelySwampingBias = -0x1p100;

bool MayBeHuge(const Value& value, int depth = 0) {
  // A mask of up to this magnitude is harmless: its rounding changes a softmax by less than 1e-5.
  constexpr double kLargestHarmless = 128;
  constexpr int kMostDepth = 10;
  const Node* node = value.producer();
  if (!IsFloat(value.dtype())) return false;
  if (node == nullptr) return value.kind() != ValueKind::kParameter;
  if (node->HasAttribute("values")) {
    return std::ranges::any_of(node->attr<std::vector<double>>("values"), [](double each) {
      return each != kHidingBias && std::abs(each) > kLargestHarmless;
    });
  }
  const bool is_convolution = node->HasAttribute("groups");
  if (node->op().product || is_convolution) return false;
  return depth == kMostDepth || std::ranges::any_of(node->operands(), [&](const Value* operand) {
           return MayBeHuge(*operand, depth + 1);
         });
}

// The bias, with -inf for the keys that the bounds hide.
Tensor BiasWithinBounds(const AttentionMask& mask, Operands operands) {
  Tensor bias = operands[mask.bias];
  const Tensor keys = KeyPositions(mask, operands);
  for (const Tensor holds : BoundConditions(mask, operands, keys, /*query_axis=*/3))
    bias = Where(holds, bias, ScalarLike(bias, kHidingBias));
  return bias;
}

}  // namespace

Tensor ShiftedIfMasked(Tensor logits, int64_t axis) {
  if (logits.value() == nullptr || NumElements(logits.shape()) == 0 || !MayBeHuge(*logits.value()))
    return logits;
  return logits - Max(StopGradient(logits), {axis}, /*keep_dims=*/true);
}

// Where a query's largest bias is so large that float32 rounds the dot products away, a plain
// softmax gives equal shares to the keys that have it. Such a query is given the same shares here,
// and its gradient is divided by their number.
std::vector<Tensor> GuardHugeBias(Builder& builder, const Node& node) {
  if (!node.Is("attention")) return {};
  const AttentionMask mask = AttentionMask::Of(node);
  Tensors operands = builder.Wrap(node.operands());
  if (!AttentionMask::Has(mask.bias) || NumElements(operands[0].shape()) == 0 ||
      NumElements(operands[1].shape()) == 0 || !MayBeHuge(*node.operand(mask.bias)))
    return {};

  const Tensor bias = BiasWithinBounds(mask, operands);
  const Tensor hidden = ScalarLike(bias, kHidingBias);
  Tensor largest = Max(StopGradient(bias), {-1}, /*keep_dims=*/true);
  largest = WhereOrZero(Less(hidden, largest), largest);
  const Tensor shifted = bias - largest;
  const Tensor is_swamped = Less(ScalarLike(bias, kSwampingBias), Abs(largest));
  const Tensor is_largest = Equal(bias, largest);
  const Tensor equal_shares = Where(is_largest, shifted + kSurelySwampingBias, hidden);
  operands[mask.bias] = Where(is_swamped, equal_shares, shifted);
  Tensors results = builder.MultiOp("attention", operands, node.attributes(), 2);

  const Tensor ties = Sum(Cast(is_largest, bias.dtype()), {-1}, /*keep_dims=*/true);
  Tensor share = Where(is_swamped, Reciprocal(ties), ScalarLike(ties, 1));
  if (share.dtype() != results[0].dtype()) share = Cast(share, results[0].dtype());
  // This has the value of the result, and `share` times its gradient.
  const Tensor fixed = StopGradient(results[0]);
  results[0] = fixed + ((results[0] - fixed) * Transpose(share, {0, 3, 1, 2, 4}));
  return results;
}

}  // namespace weft::autograd
