// scaled_dot_product_attention, and the back ends that it decomposes into.
#include "trainer/importer/aten/attention.h"

#include <algorithm>
#include <cmath>

#include "autograd/ops/huge_masks.h"
#include "autograd/ops/ops.h"
#include "autograd/ops/shapes.h"
#include "trainer/importer/aten/call.h"
#include "trainer/importer/aten/support.h"

namespace weft::trainer {
namespace {

// [..., heads, positions, channels] as four axes, with the leading ones broadcast to `batch`.
Tensor AsFourAxes(Tensor x, ShapeView batch) {
  if (x.rank() < 3) x = Reshape(x, Join(Shape(3 - x.rank(), 1), x.shape()));
  const Shape last = {x.dim(-3), x.dim(-2), x.dim(-1)};
  return Reshape(BroadcastTo(x, Join(batch, last)), Join({NumElements(batch)}, last));
}

// Converts a mask to an additive bias with one batch axis. That has extent 1 if the mask is the
// same for all of `batch`.
Tensor BiasOf(Tensor mask, ShapeView batch) {
  if (!mask) return mask;
  if (mask.dtype() == DType::kBool) {
    const Tensor hidden = Filled(mask.builder(), F32({}), -kInfinity);
    mask = Where(mask, ScalarLike(hidden, 0), hidden);
  }
  const ShapeView shape = mask.shape();
  const bool is_shared = NumElements(shape.first(std::max(mask.rank() - 3, 0))) == 1;
  return is_shared ? Reshape(mask, shape.last(std::min(mask.rank(), 3))) : AsFourAxes(mask, batch);
}

// Zeros after the channels change no score, and add only zeros to the result.
Tensor WithChannels(Tensor x, int64_t channels) {
  if (x.dim(3) == channels) return x;
  const Tensor zeros =
      Filled(x.builder(), F32({x.dim(0), x.dim(1), x.dim(2), channels - x.dim(3)}), 0);
  return Concat({x, zeros}, 3);
}

Tensor DotProductAttention(AtenCall& c) {
  c.Ignore({"enable_gqa", "compute_log_sumexp", "return_debug_mask"});
  const Shape result = c.ResultType().shape;
  const ShapeView batch = ShapeView(result).first(std::max<int64_t>(std::ssize(result) - 3, 0));
  const Tensor q = AsFourAxes(c.Float(), batch);
  const Tensor k = AsFourAxes(c.Float("key"), batch);
  const Tensor v = AsFourAxes(c.Float("value"), batch);
  const AttentionOptions options = {
      .scale = c.Number("scale", 1 / std::sqrt(static_cast<double>(q.dim(3)))),
      .dropout = c.Number("dropout_p", 0),
      .causal = c.Flag("is_causal"),
      .bias = BiasOf(c.Optional(c.Has("attn_bias") ? "attn_bias" : "attn_mask"), batch)};
  return Reshape(HeadsFirstAttention(q, k, v, options), result);
}

const AtenOps kAttention({
    {"scaled_dot_product_attention _scaled_dot_product_attention_math "
     "_scaled_dot_product_flash_attention _scaled_dot_product_flash_attention_for_cpu "
     "_scaled_dot_product_efficient_attention _scaled_dot_product_cudnn_attention",
     DotProductAttention},
});

}  // namespace

Tensor HeadsFirstAttention(Tensor q, Tensor k, Tensor v, AttentionOptions options) {
  const int64_t key_heads = std::max<int64_t>({k.dim(1), v.dim(1), 1});
  const int64_t heads = std::max(q.dim(1), key_heads);
  const int64_t channels = std::max(q.dim(3), v.dim(3));
  if (Tensor& bias = options.bias) {
    bias = Reshape(bias, Join(Shape(std::max(4 - bias.rank(), 0), 1), bias.shape()));
    const int64_t groups = bias.dim(1) == 1 ? 1 : key_heads;
    const Shape rows = {bias.dim(0), groups, bias.dim(1) / groups, bias.dim(2)};
    bias = BroadcastTo(Reshape(bias, Join(rows, {bias.dim(3)})), Join(rows, {k.dim(2)}));
  }
  const auto by_position = [&](Tensor x, int64_t count) {
    x = BroadcastTo(x, {x.dim(0), count, x.dim(2), x.dim(3)});
    return Transpose(WithChannels(x, channels), {0, 2, 1, 3});
  };
  const Tensor queries = by_position(q, heads);
  const Tensor keys = by_position(k, key_heads);
  const Tensor values = by_position(v, key_heads);
  const Tensor grouped =
      Reshape(queries, {q.dim(0), q.dim(2), key_heads, heads / key_heads, channels});
  const Tensor out = Reshape(autograd::UnguardedAttention(grouped, keys, values, Tensor(), options),
                             queries.shape());
  return SlicedView(3, 0, v.dim(3)).read(Transpose(out, {0, 2, 1, 3}));
}

}  // namespace weft::trainer
