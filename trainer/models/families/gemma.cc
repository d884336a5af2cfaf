// Gemma 2 and the text model of Gemma 3: Llama with norms on both sides of each block, scaled
// embeddings, and a sliding window in most layers.
#include <cmath>

#include "trainer/models/families/llama_like.h"
#include "trainer/models/families/windows.h"

namespace weft::trainer {
namespace {

// 0 for none.
double ReadSoftCap(const ConfigFields& fields, std::string_view name, double fallback,
                   ModelConfig& config) {
  const double absent = fields.IsNull(name) ? 0 : fallback;
  const double cap = fields.Get(name) != nullptr ? fields.Positive(name) : absent;
  config.own_fingerprint.emplace_back(name, cap);
  return cap;
}

// Unless `layer_types` says otherwise, the last of every `period` layers has no window.
ModelConfig ReadGemma(const ConfigFields& fields, int64_t vocab_size, int64_t max_positions,
                      std::optional<RotationDefaults> rotation, int64_t period) {
  ModelConfig config = ReadLlamaLike(fields, {.vocab_size = vocab_size,
                                              .width = 2304,
                                              .layers = 26,
                                              .heads = 8,
                                              .kv_heads = 4,
                                              .head_dim = 256,
                                              .mlp_width = 9216,
                                              .max_positions = max_positions,
                                              .tied_embeddings = true,
                                              .activation_field = "hidden_activation",
                                              .activation = "gelu_pytorch_tanh",
                                              .rotation = rotation,
                                              .eos_tokens = 1,
                                              .pad_token = 0});
  if (fields.Flag("use_bidirectional_attention", false))
    fields.Refuse("use_bidirectional_attention", "Weft's attention is causal");
  config.norm = ModelConfig::Norm::kRmsPlusOne;
  config.embedding_scale = std::sqrt(config.width);
  config.names.attention_output_norm = "post_attention_layernorm";
  config.names.mlp_norm = "pre_feedforward_layernorm";
  config.names.mlp_output_norm = "post_feedforward_layernorm";
  const double scalar = fields.Positive("query_pre_attn_scalar", 256);
  config.own_fingerprint.emplace_back("query_pre_attn_scalar", scalar);
  for (LayerSpec& layer : config.layers) {
    layer.norm_after_blocks = true;
    layer.qkv_bias = layer.attention_output_bias = fields.Flag("attention_bias", false);
    layer.attention_scale = 1 / std::sqrt(scalar);
  }
  ReadLayerTypes(
      fields, ReadWindow(fields, 4096), [&](int64_t i) { return (i + 1) % period != 0; }, config);
  return config;
}

ModelConfig ReadGemma2(const ConfigFields& fields) {
  ModelConfig config = ReadGemma(fields, 256000, 8192, RotationDefaults(), /*period=*/2);
  const double cap = ReadSoftCap(fields, "attn_logit_softcapping", 50, config);
  for (LayerSpec& layer : config.layers) layer.attention_soft_cap = cap;
  config.logit_soft_cap = ReadSoftCap(fields, "final_logit_softcapping", 30, config);
  return config;
}

// The rotations of layers without a window and with one. The older spelling, `rope_scaling`,
// applies only to the first.
std::vector<Rotation> ReadGemma3Rotations(const ConfigFields& fields, const ModelConfig& config) {
  const ConfigFields by_type = fields.Within("rope_parameters");
  if (by_type.Get(by_type.Either("rope_type", "rope_theta")) != nullptr)
    fields.Refuse("rope_parameters", "expected settings for each type of layer");
  const bool is_scaled = fields.Get("rope_scaling") != nullptr;
  if (is_scaled && fields.Get("rope_parameters") != nullptr)
    fields.Refuse("rope_scaling", "give either this or rope_parameters");
  const ConfigFields full =
      is_scaled ? fields.Within("rope_scaling") : by_type.Within("full_attention");
  const ConfigFields sliding = by_type.Within("sliding_attention");
  // Some versions of `transformers` honour these here, and others ignore them.
  if (is_scaled && full.Get("type") != nullptr && full.Get("rope_type") == nullptr)
    full.Refuse("type", "this family spells it rope_type");
  for (const ConfigFields* rope : {&full, &sliding}) {
    if (!rope->Flag("truncate", true)) rope->Refuse("truncate", "this family always truncates");
  }
  if (fields.Positive("partial_rotary_factor", 1) != 1)
    fields.Refuse("partial_rotary_factor", "this family rotates all the lanes of a head");
  return {ReadRopeParameters(full, config, {fields.Positive("rope_theta", 1e6)}),
          ReadRopeParameters(sliding, config, {fields.Positive("rope_local_base_freq", 1e4)})};
}

// `transformers` does not apply this config's `attn_logit_softcapping`, so neither does Weft.
ModelConfig ReadGemma3(const ConfigFields& fields) {
  ModelConfig config = ReadGemma(fields, 262208, 131072, std::nullopt,
                                 fields.Size("sliding_window_pattern", 6, kMaxPositions));
  config.rotations = ReadGemma3Rotations(fields, config);
  for (LayerSpec& layer : config.layers) {
    layer.qk_norm = QkNorm::kEachHead;
    layer.rotation = layer.window > 0 ? 1 : 0;
  }
  config.logit_soft_cap = ReadSoftCap(fields, "final_logit_softcapping", 0, config);
  return config;
}

const FamilyRegistration kGemma2({"gemma2", ReadGemma2});
const FamilyRegistration kGemma3({"gemma3_text", ReadGemma3});

}  // namespace
}  // namespace weft::trainer
