#include <algorithm>
#include <cmath>
#include <map>
#include <tuple>

#include "autograd/ops/attention.h"
#include "autograd/ops/huge_masks.h"
#include "autograd/ops/ops.h"
#include "autograd/ops/shapes.h"
#include "trainer/importer/patterns/mask_bounds.h"
#include "trainer/importer/patterns/patterns.h"
#include "trainer/importer/patterns/rewrite.h"

namespace weft::trainer {
namespace {

using autograd::AttentionMask;

// The heads [B, T, Hk, D] of which `x` repeats each one, if it does.
Tensor Unrepeated(Tensor x) {
  const Node* merge = MadeBy(x, "reshape");
  const Node* repeat = MadeBy(merge != nullptr ? OperandOf(x, merge) : x, "broadcast");
  if (repeat == nullptr) return {};
  const Shape& repeated = repeat->result()->shape();
  const Tensor heads = OperandOf(x, repeat);
  // The broadcast makes [B, T, Hk, G, D] or, from a single head, [B, T, G, D].
  if (heads.rank() < 4 || heads.rank() != std::ssize(repeated) || heads.dim(-2) != 1) return {};
  Shape once = repeated;
  once[once.size() - 2] = 1;
  if (heads.shape() != once || once.back() != x.dim(3) || x.dim(2) % repeated[once.size() - 2] != 0)
    return {};
  return Reshape(heads, {x.dim(0), x.dim(1), x.dim(2) / repeated[once.size() - 2], x.dim(3)});
}

void SetBounds(Builder& builder, const MaskBounds& bounds, int64_t keys,
               AttentionOptions& options) {
  const auto queries = static_cast<int64_t>(bounds.first_keys.size());
  const auto follows = [&](const std::vector<double>& found, auto expected) {
    for (int64_t query = 0; query < queries; ++query) {
      if (found[query] != static_cast<double>(std::clamp<int64_t>(expected(query), 0, keys - 1)))
        return false;
    }
    return true;
  };
  options.causal |= follows(bounds.last_keys, [](int64_t query) { return query; });
  const int64_t window = queries - std::llround(bounds.first_keys.back());
  const bool sees_start = follows(bounds.first_keys, [](int64_t) { return 0; });
  if (!sees_start && options.causal && window > 0 && queries <= keys &&
      follows(bounds.first_keys, [&](int64_t query) { return query - window + 1; })) {
    options.window = window;
  } else if (!sees_start) {
    options.first_keys = Constant(builder, I32({queries}), bounds.first_keys);
  }
  const bool sees_end = follows(bounds.last_keys, [&](int64_t) { return keys; });
  if (!sees_end && !follows(bounds.last_keys, [](int64_t query) { return query; }))
    options.last_keys = Constant(builder, I32({queries}), bounds.last_keys);
}

class AttentionSimplifier {
 public:
  std::vector<Tensor> Simplify(Builder& builder, const Node& node) {
    if (!node.Is("attention") || !node.result(1)->uses().empty()) return {};
    const AttentionMask mask = AttentionMask::Of(node);
    const auto optional = [&](int index) {
      return AttentionMask::Has(index) ? builder.Wrap(node.operand(index)) : Tensor();
    };
    AttentionOptions options = {.scale = node.attr<double>("scale"),
                                .dropout = node.attr<double>(kDropoutRate),
                                .first_keys = optional(mask.first_keys),
                                .last_keys = optional(mask.last_keys),
                                .causal = mask.causal,
                                .window = mask.window,
                                .soft_cap = mask.soft_cap,
                                .bias = optional(mask.bias),
                                .key_positions = optional(mask.key_positions)};
    Tensor q = optional(0);
    Tensor k = optional(1);
    Tensor v = optional(2);
    if (NumElements(q.shape()) == 0 || NumElements(k.shape()) == 0) return {};
    const bool has_plain_positions =
        MadeBy(optional(mask.positions), "iota") != nullptr && !options.key_positions;
    const bool is_unbounded = !options.first_keys && !options.last_keys && options.window == 0;
    const bool bounded =
        has_plain_positions && is_unbounded && TakeBounds(q.dim(1), k.dim(1), options);
    const bool grouped = Group(q, k, v, options.bias);
    if (!bounded && !grouped) return {};
    const Tensor out = autograd::UnguardedAttention(q, k, v, optional(mask.positions), options);
    // Nothing reads the second result, so zeros stand in for it.
    return {Reshape(out, node.result()->shape()), ZerosLike(builder.Wrap(node.result(1)))};
  }

 private:
  bool TakeBounds(int64_t queries, int64_t keys, AttentionOptions& options) {
    // Leave the bias alone if the op is causal too. Together the two could hide all of a query's
    // keys, and a finite mask then acts differently from bounds.
    if (!options.bias || options.causal) return false;
    const auto [known, is_new] = bounds_.try_emplace({options.bias.value()->id(), queries, keys});
    if (is_new) known->second = BoundsOfMasks(options.bias, queries, keys);
    const MaskBounds& bounds = known->second;
    if (bounds.first_keys.empty()) return false;
    SetBounds(options.bias.builder(), bounds, keys, options);
    options.bias = bounds.bias ? WithRank(bounds.bias, 5) : Tensor();
    if (options.bias)
      options.bias =
          BroadcastTo(options.bias, Join(ShapeView(options.bias.shape()).first(4), {keys}));
    return true;
  }

  static bool Group(Tensor& q, Tensor& k, Tensor& v, Tensor& bias) {
    const Tensor keys = Unrepeated(k);
    const Tensor values = Unrepeated(v);
    if (q.dim(3) != 1 || !keys || !values || keys.shape() != values.shape()) return false;
    const Shape heads = {keys.dim(2), q.dim(2) / keys.dim(2)};
    q = Reshape(q, Join({q.dim(0), q.dim(1)}, heads, {q.dim(4)}));
    if (bias && bias.dim(1) != 1)
      bias = Reshape(bias, Join({bias.dim(0)}, heads, {bias.dim(3), bias.dim(4)}));
    k = keys;
    v = values;
    return true;
  }

  // Layers share a mask, which is read once.
  std::map<std::tuple<int64_t, int64_t, int64_t>, MaskBounds> bounds_;
};

}  // namespace

absl::StatusOr<bool> SimplifyAttention(Graph& graph) {
  AttentionSimplifier simplifier;
  return RewriteNodes(graph, [&](Builder& builder, const Node& node) {
    return simplifier.Simplify(builder, node);
  });
}

}  // namespace weft::trainer
