#include <string>

#include "absl/strings/str_cat.h"
#include "autograd/ops/ops.h"
#include "trainer/models/decoder.h"

namespace weft {
namespace {

struct Positions {
  Tensor indices, cos, sin;
};

Positions WithAngles(const ModelConfig& config, Tensor indices) {
  const Tensor frequencies =
      Constant(indices.builder(), F32({config.head_dim / 2}), config.rotary_inverse_frequencies);
  const Tensor angles = Unsqueeze(Cast(indices, DType::kF32), 1) * frequencies;
  return {indices, Cos(angles) * config.rotary_attention_scaling,
          Sin(angles) * config.rotary_attention_scaling};
}

// Weights are stored as (out, in).
Tensor Linear(Decoder& decoder, const std::string& name, Tensor x, ShapeView in, ShapeView out,
              bool bias) {
  const Tensor weight =
      decoder.Matrix(name + ".weight", out, in, decoder.config().initializer_range);
  const Tensor y = Product(x, weight, {.contract = std::ssize(in), .transpose_b = true});
  return bias ? y + decoder.Vector(name + ".bias", out, 0) : y;
}

Tensor Norm(Decoder& decoder, const std::string& name, Tensor x) {
  return RmsNorm(x, decoder.Vector(name + ".weight", {decoder.config().width}, 1),
                 decoder.config().norm_eps);
}

Tensor SelfAttention(Decoder& decoder, const std::string& name, int64_t layer, Tensor x,
                     const Positions& positions) {
  const ModelConfig& config = decoder.config();
  const Shape query_heads = {config.kv_heads, config.heads / config.kv_heads, config.head_dim};
  const Shape key_heads = {config.kv_heads, config.head_dim};
  const auto project = [&](const char* which, ShapeView heads) {
    return Linear(decoder, name + which, x, {config.width}, heads, config.qkv_bias);
  };
  const Tensor q = Rotary(project(".q_proj", query_heads), positions.cos, positions.sin);
  const Tensor k = Rotary(project(".k_proj", key_heads), positions.cos, positions.sin);
  const Tensor attended =
      decoder.Attend(layer, q, k, project(".v_proj", key_heads), positions.indices);
  return Linear(decoder, name + ".o_proj", attended, query_heads, {config.width},
                config.attention_output_bias);
}

Tensor Mlp(Decoder& decoder, const std::string& name, Tensor x) {
  const ModelConfig& config = decoder.config();
  const Tensor gate =
      Linear(decoder, name + ".gate_proj", x, {config.width}, {config.mlp_width}, config.mlp_bias);
  const Tensor up =
      Linear(decoder, name + ".up_proj", x, {config.width}, {config.mlp_width}, config.mlp_bias);
  const Tensor hidden = config.activation == ModelConfig::Activation::kSilu
                            ? SwiGlu(gate, up)
                            : decoder.Activate(gate) * up;
  return Linear(decoder, name + ".down_proj", hidden, {config.mlp_width}, {config.width},
                config.mlp_bias);
}

}  // namespace

Tensor Llama(Decoder& decoder, Tensor tokens, Tensor positions) {
  const ModelConfig& config = decoder.config();
  const Tensor words = decoder.Matrix("model.embed_tokens.weight", {config.vocab_size},
                                      {config.width}, config.initializer_range, config.pad_token);
  Tensor x = Embedding(words, tokens);
  if (config.pad_token) {
    x = Where(Unsqueeze(Equal(tokens, ScalarLike(tokens, *config.pad_token)), -1), StopGradient(x),
              x);
  }
  const Positions rotary = WithAngles(config, positions);
  for (int64_t layer = 0; layer < config.layers; ++layer) {
    const std::string name = absl::StrCat("model.layers.", layer);
    x = x + SelfAttention(decoder, name + ".self_attn", layer,
                          Norm(decoder, name + ".input_layernorm", x), rotary);
    x = x + Mlp(decoder, name + ".mlp", Norm(decoder, name + ".post_attention_layernorm", x));
  }
  return decoder.Head(Norm(decoder, "model.norm", x), words);
}

}  // namespace weft
