#include <cmath>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "autograd/ops/ops.h"
#include "trainer/models/decoder.h"

namespace weft {
namespace {

// GPT-2 stores these weights as (in, out).
Tensor Linear(Decoder& decoder, const std::string& name, Tensor x, ShapeView in, ShapeView out,
              double stddev) {
  const Tensor y =
      Product(x, decoder.Matrix(name + ".weight", in, out, stddev), {.contract = std::ssize(in)});
  return y + decoder.Vector(name + ".bias", out, 0);
}

// What a block adds to the residual stream starts smaller in a deeper model.
Tensor OutputLinear(Decoder& decoder, const std::string& name, Tensor x, ShapeView in) {
  const ModelConfig& config = decoder.config();
  const double stddev = config.initializer_range / std::sqrt(2 * config.layers);
  return Dropout(Linear(decoder, name, x, in, {config.width}, stddev), config.residual_dropout);
}

Tensor Norm(Decoder& decoder, const std::string& name, Tensor x) {
  const Tensor weight = decoder.Vector(name + ".weight", {decoder.config().width}, 1);
  const Tensor bias = decoder.Vector(name + ".bias", {decoder.config().width}, 0);
  return LayerNorm(x, weight, bias, decoder.config().norm_eps);
}

Tensor SelfAttention(Decoder& decoder, const std::string& name, int64_t layer, Tensor x,
                     Tensor positions) {
  const ModelConfig& config = decoder.config();
  const int64_t heads = config.heads;
  const int64_t lanes = config.head_dim;
  const Tensor fused = Linear(decoder, name + ".c_attn", x, {config.width}, {3, heads, lanes},
                              config.initializer_range);
  std::vector<Tensor> qkv = Split(fused, 2, {1, 1, 1});
  for (Tensor& part : qkv) part = Reshape(part, {x.dim(0), x.dim(1), heads, lanes});
  const Tensor attended = decoder.Attend(layer, Unsqueeze(qkv[0], 3), qkv[1], qkv[2], positions);
  return OutputLinear(decoder, name + ".c_proj", attended, {heads, 1, lanes});
}

Tensor Mlp(Decoder& decoder, const std::string& name, Tensor x) {
  const ModelConfig& config = decoder.config();
  const Tensor hidden = Linear(decoder, name + ".c_fc", x, {config.width}, {config.mlp_width},
                               config.initializer_range);
  return OutputLinear(decoder, name + ".c_proj", decoder.Activate(hidden), {config.mlp_width});
}

}  // namespace

Tensor Gpt2(Decoder& decoder, Tensor tokens, Tensor positions) {
  const ModelConfig& config = decoder.config();
  const Tensor words = decoder.Matrix("transformer.wte.weight", {config.vocab_size}, {config.width},
                                      config.initializer_range);
  const Tensor places = decoder.Matrix("transformer.wpe.weight", {config.max_positions},
                                       {config.width}, config.initializer_range);
  const Tensor embedded = Embedding(words, tokens);
  Tensor x = Dropout(embedded + Embedding(places, positions), config.embedding_dropout);
  for (int64_t layer = 0; layer < config.layers; ++layer) {
    const std::string name = absl::StrCat("transformer.h.", layer);
    x = x +
        SelfAttention(decoder, name + ".attn", layer, Norm(decoder, name + ".ln_1", x), positions);
    x = x + Mlp(decoder, name + ".mlp", Norm(decoder, name + ".ln_2", x));
  }
  return decoder.Head(Norm(decoder, "transformer.ln_f", x), words);
}

}  // namespace weft
