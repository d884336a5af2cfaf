// GPT-2: learned positions, layer norms, one matrix for queries, keys and values, and biases.
#include <cmath>

#include "trainer/models/folder/family.h"

namespace weft::trainer {
namespace {

ModelConfig ReadGpt2(const ConfigFields& fields) {
  ModelConfig config = {.learned_positions = true,
                        .norm = ModelConfig::Norm::kLayer,
                        .names = {.embedding = "transformer.wte",
                                  .positions = "transformer.wpe",
                                  .layers = "transformer.h",
                                  .attention_norm = "ln_1",
                                  .qkv = "attn.c_attn",
                                  .attention_output = "attn.c_proj",
                                  .mlp_norm = "ln_2",
                                  .up = "mlp.c_fc",
                                  .down = "mlp.c_proj",
                                  .final_norm = "transformer.ln_f",
                                  .input_axis_first = true,
                                  .buffers = {".attn.bias", ".masked_bias"}}};
  const std::string_view heads_field = fields.Either("num_attention_heads", "n_head");
  config.vocab_size = fields.Size("vocab_size", 50257, kMaxVocabulary);
  config.width = fields.Size(fields.Either("hidden_size", "n_embd"), 768, kMaxWidth);
  const int64_t layers = fields.Size(fields.Either("num_hidden_layers", "n_layer"), 12, kMaxCount);
  config.heads = config.kv_heads = fields.Size(heads_field, 12, kMaxCount);
  config.head_dim = config.width / config.heads;
  if (config.width % config.heads != 0) {
    fields.Refuse(heads_field,
                  absl::StrCat(config.heads, " heads must divide the width, ", config.width));
  }
  config.max_positions =
      fields.Size(fields.Either("max_position_embeddings", "n_positions"), 1024, kMaxPositions);
  config.norm_eps = fields.Fraction("layer_norm_epsilon", 1e-5);
  config.tied_embeddings = fields.Flag("tie_word_embeddings", true);
  config.embedding_dropout = fields.DropoutRate("embd_pdrop", 0.1);
  // What a block adds to the residual stream starts smaller in a deeper model.
  config.block_output_divisor = std::sqrt(2 * layers);

  const bool scales = fields.Flag("scale_attn_weights", true);
  const bool scales_by_layer = fields.Flag("scale_attn_by_inverse_layer_idx", false);
  config.layers.assign(layers,
                       {.fused_qkv = true,
                        .qkv_bias = true,
                        .attention_output_bias = true,
                        .attention_scale = scales ? 1 / std::sqrt(config.head_dim) : 1,
                        .attention_dropout = fields.DropoutRate("attn_pdrop", 0.1),
                        .mlp_width = fields.Size("n_inner", 4 * config.width, 4 * kMaxWidth),
                        .mlp_bias = true,
                        .activation = ReadActivation(fields, "activation_function", "gelu_new"),
                        .residual_dropout = fields.DropoutRate("resid_pdrop", 0.1)});
  for (int64_t i = 0; scales_by_layer && i < layers; ++i)
    config.layers[i].attention_scale /= static_cast<double>(i + 1);

  ReadSpecialTokens(fields, 50256, std::nullopt, config);
  config.pad_token.reset();  // GPT-2 trains that row like any other.
  config.own_fingerprint = {{"positions", config.max_positions},
                            {"embedding_dropout", config.embedding_dropout},
                            {"residual_dropout", config.layers[0].residual_dropout},
                            {"scale_attn_weights", scales},
                            {"scale_attn_by_inverse_layer_idx", scales_by_layer}};
  return config;
}

const FamilyRegistration kGpt2({"gpt2", ReadGpt2});

}  // namespace
}  // namespace weft::trainer
