#include "trainer/models/families/llama_like.h"

#include <cmath>

#include "absl/strings/str_cat.h"

namespace weft::trainer {

ModelConfig ReadLlamaLike(const ConfigFields& fields, const LlamaDefaults& defaults) {
  ModelConfig config = {.names = {.embedding = "model.embed_tokens",
                                  .layers = "model.layers",
                                  .attention_norm = "input_layernorm",
                                  .query = "self_attn.q_proj",
                                  .key = "self_attn.k_proj",
                                  .value = "self_attn.v_proj",
                                  .query_norm = "self_attn.q_norm",
                                  .key_norm = "self_attn.k_norm",
                                  .attention_output = "self_attn.o_proj",
                                  .mlp_norm = "post_attention_layernorm",
                                  .gate = "mlp.gate_proj",
                                  .up = "mlp.up_proj",
                                  .down = "mlp.down_proj",
                                  .final_norm = "model.norm",
                                  .buffers = {".inv_freq"}}};
  config.vocab_size = fields.Size("vocab_size", defaults.vocab_size, kMaxVocabulary);
  config.width = fields.Size("hidden_size", defaults.width, kMaxWidth);
  const int64_t layers = fields.Size("num_hidden_layers", defaults.layers, kMaxCount);
  config.heads = fields.Size("num_attention_heads", defaults.heads, kMaxCount);
  const int64_t usual_kv_heads = fields.IsNull("num_key_value_heads")
                                     ? config.heads
                                     : defaults.kv_heads.value_or(config.heads);
  config.kv_heads = fields.Size("num_key_value_heads", usual_kv_heads, kMaxCount);
  if (config.heads % config.kv_heads != 0) {
    fields.Refuse("num_key_value_heads",
                  absl::StrCat(config.kv_heads, " key heads must divide the ", config.heads,
                               " attention heads"));
  }
  if (defaults.heads_must_divide_width && fields.Get("head_dim") == nullptr &&
      config.width % config.heads != 0) {
    fields.Refuse("num_attention_heads",
                  absl::StrCat(config.heads, " heads must divide the width, ", config.width));
  }
  config.head_dim =
      fields.Size("head_dim", defaults.head_dim.value_or(config.width / config.heads), kMaxCount);
  if (config.head_dim == 0 || config.head_dim % 2 != 0) {
    fields.Refuse("head_dim", absl::StrCat("rotation needs a positive, even number of lanes in a "
                                           "head, not ",
                                           config.head_dim));
  }
  config.max_positions =
      fields.Size("max_position_embeddings", defaults.max_positions, kMaxPositions);
  config.norm_eps = fields.Fraction("rms_norm_eps", defaults.norm_eps);
  config.tied_embeddings = fields.Flag("tie_word_embeddings", defaults.tied_embeddings);
  config.layers.assign(
      layers,
      {.rotation = 0,
       .attention_scale = 1 / std::sqrt(config.head_dim),
       .attention_dropout = fields.DropoutRate("attention_dropout", 0),
       .mlp_width = fields.Size("intermediate_size", defaults.mlp_width, 4 * kMaxWidth),
       .gated_mlp = true,
       .activation = ReadActivation(fields, defaults.activation_field, defaults.activation)});
  if (defaults.rotation) config.rotations = {ReadRotation(fields, config, *defaults.rotation)};
  ReadSpecialTokens(fields, defaults.eos_tokens, defaults.pad_token, config);
  config.own_fingerprint = {{"pad_token", config.pad_token.value_or(-1)}};
  return config;
}

}  // namespace weft::trainer
