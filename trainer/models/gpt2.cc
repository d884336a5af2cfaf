#include <cmath>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "autograd/ops/ops.h"
#include "trainer/models/decoder.h"

namespace weft {
namespace {

// From the width to `out`, whose axis `split` tp divides by `cuts`. Weights are stored as (in,
// out).
Tensor LinearIn(Decoder& decoder, const std::string& name, Tensor x, ShapeView out, int split,
                const Cuts& cuts) {
  const ModelConfig& config = decoder.config();
  const Tensor weight =
      decoder.Matrix(name + ".weight", {config.width}, out, config.initializer_range);
  const Tensor y =
      Product(decoder.marks().BlockInput(x), decoder.marks().Weight(weight, 1 + split, cuts), {});
  return y + decoder.Vector(name + ".bias", out, 0);
}

// And back to the width. What a block adds to the residual stream starts smaller in a deeper model.
Tensor LinearOut(Decoder& decoder, const std::string& name, Tensor x, ShapeView in,
                 const Cuts& cuts) {
  const ModelConfig& config = decoder.config();
  const Tensor weight = decoder.Matrix(name + ".weight", in, {config.width},
                                       config.initializer_range / std::sqrt(2 * config.layers));
  const Tensor y =
      decoder.marks().BlockOutput(Product(x, weight, {.contract = std::ssize(in)}), cuts);
  return Dropout(y + decoder.Vector(name + ".bias", {config.width}, 0), config.residual_dropout);
}

Tensor Gpt2Norm(Decoder& decoder, const std::string& name, Tensor x) {
  const Tensor weight = decoder.Vector(name + ".weight", {decoder.config().width}, 1);
  const Tensor bias = decoder.Vector(name + ".bias", {decoder.config().width}, 0);
  return LayerNorm(x, weight, bias, decoder.config().norm_eps);
}

Tensor SelfAttention(Decoder& decoder, const std::string& name, int64_t layer, Tensor x,
                     const Positions& positions) {
  const ModelConfig& config = decoder.config();
  const int64_t heads = config.heads;
  const int64_t lanes = config.head_dim;
  const Cuts cuts = decoder.marks().key_heads();
  const Tensor fused = LinearIn(decoder, name + ".c_attn", x, {3, heads, lanes}, 1, cuts);
  std::vector<Tensor> qkv = Split(fused, 2, {1, 1, 1});
  for (Tensor& part : qkv) part = Reshape(part, {x.dim(0), x.dim(1), heads, lanes});
  const Tensor attended = decoder.Attend(layer, Unsqueeze(qkv[0], 3), qkv[1], qkv[2], positions);
  return LinearOut(decoder, name + ".c_proj", attended, {heads, 1, lanes}, cuts);
}

Tensor Gpt2Mlp(Decoder& decoder, const std::string& name, Tensor x) {
  const ModelConfig& config = decoder.config();
  const Cuts units = decoder.marks().units();
  const Tensor hidden = LinearIn(decoder, name + ".c_fc", x, {config.mlp_width}, 0, units);
  return LinearOut(decoder, name + ".c_proj", decoder.Activate(hidden), {config.mlp_width}, units);
}

}  // namespace

Tensor Gpt2(Decoder& decoder, Tensor tokens, const Positions& positions) {
  const ModelConfig& config = decoder.config();
  const Tensor words = decoder.Vocabulary("transformer.wte.weight");
  const Tensor places = decoder.Matrix("transformer.wpe.weight", {config.max_positions},
                                       {config.width}, config.initializer_range);
  const Tensor embedded = decoder.marks().Residual(decoder.Embed(words, tokens));
  const Tensor in_row =
      positions.row_starts ? positions.in_sequence - positions.row_starts : positions.in_sequence;
  Tensor x = Dropout(embedded + Embedding(places, in_row), config.embedding_dropout);
  for (int64_t layer = 0; layer < config.layers; ++layer) {
    const std::string name = absl::StrCat("transformer.h.", layer);
    x = x + SelfAttention(decoder, name + ".attn", layer, Gpt2Norm(decoder, name + ".ln_1", x),
                          positions);
    x = x + Gpt2Mlp(decoder, name + ".mlp", Gpt2Norm(decoder, name + ".ln_2", x));
  }
  return decoder.Head(Gpt2Norm(decoder, "transformer.ln_f", x), words);
}

}  // namespace weft
