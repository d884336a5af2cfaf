#include "trainer/models/families/llama_like.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>
#include <numeric>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

namespace weft::trainer {
namespace {

// Slows the low frequencies by `factor`, keeps the high ones, and blends those between.
void ScaleAsLlama3(const ConfigFields& fields, const ConfigFields& rope, int64_t max_positions,
                   std::vector<double>& frequencies) {
  constexpr std::string_view kContext = "original_max_position_embeddings";
  const double context =
      fields.Positive(kContext, rope.Positive(kContext, static_cast<double>(max_positions)));
  const double factor = rope.Positive("factor");
  const double low = rope.Positive("low_freq_factor");
  const double high = rope.Positive("high_freq_factor");
  if (high < low) rope.Refuse("high_freq_factor", "must not be below low_freq_factor");
  for (double& frequency : frequencies) {
    const double turns = context * frequency / (2 * std::numbers::pi);
    if (turns >= high) continue;
    const double kept = turns <= low ? 0 : (turns - low) / (high - low);
    frequency *= kept + ((1 - kept) / factor);
  }
}

Rotation ReadRotation(const ConfigFields& fields, const ModelConfig& config) {
  // As in `transformers`, a rope_scaling that holds anything replaces all of rope_parameters.
  const Json* scaling = fields.Get("rope_scaling");
  const bool is_scaled =
      scaling != nullptr && (scaling->object() == nullptr || !scaling->object()->empty());
  const std::string_view name = is_scaled ? "rope_scaling" : "rope_parameters";
  const bool is_nested = fields.Get(name) != nullptr;
  const ConfigFields rope = is_nested ? fields.Within(name) : fields;
  for (const ConfigFields* place : {&fields, &rope}) {
    if (place->Positive("partial_rotary_factor", 1) != 1) {
      place->Refuse("partial_rotary_factor", "Weft rotates all the lanes of a head");
    }
  }
  if (rope.Get("full_attention") != nullptr) {
    rope.Refuse("full_attention", "Weft does not support rotary settings by type of layer");
  }
  const double theta = rope.Positive("rope_theta", fields.Positive("rope_theta", 10000));
  std::vector<double> frequencies;
  for (int64_t channel = 0; channel < config.head_dim; channel += 2) {
    frequencies.push_back(
        std::pow(theta, -static_cast<double>(channel) / static_cast<double>(config.head_dim)));
  }
  const std::string_view type_field = rope.Either("rope_type", "type");
  const std::string_view type = is_nested ? rope.Text(type_field, "default") : "default";
  if (type == "linear") {
    const double factor = rope.Positive("factor");
    for (double& frequency : frequencies) frequency /= factor;
  } else if (type == "llama3") {
    ScaleAsLlama3(fields, rope, config.max_positions, frequencies);
  } else if (type != "default") {
    rope.Refuse(type_field, "Weft supports the rotary types default, linear and llama3");
  }
  const auto fits_float = [](double frequency) {
    return frequency <= std::numeric_limits<float>::max();
  };
  if (!std::ranges::all_of(frequencies, fits_float))
    fields.Refuse(is_nested ? name : "rope_theta", "the rotary frequencies overflow");
  return {frequencies};
}

// Rounded, since the last bits of a power depend on the machine's library.
std::string Summary(const Rotation& rotation) {
  const std::vector<double>& all = rotation.inverse_frequencies;
  if (all.empty()) return "";  // The config has been refused.
  return absl::StrFormat("%.8g to %.8g, sum %.8g", all.front(), all.back(),
                         std::accumulate(all.begin(), all.end(), 0.0));
}

}  // namespace

ModelConfig ReadLlamaLike(const ConfigFields& fields, const LlamaDefaults& defaults) {
  ModelConfig config = {.names = {.embedding = "model.embed_tokens",
                                  .layers = "model.layers",
                                  .attention_norm = "input_layernorm",
                                  .query = "self_attn.q_proj",
                                  .key = "self_attn.k_proj",
                                  .value = "self_attn.v_proj",
                                  .attention_output = "self_attn.o_proj",
                                  .mlp_norm = "post_attention_layernorm",
                                  .gate = "mlp.gate_proj",
                                  .up = "mlp.up_proj",
                                  .down = "mlp.down_proj",
                                  .final_norm = "model.norm",
                                  .buffers = {".inv_freq"}}};
  config.vocab_size = fields.Size("vocab_size", defaults.vocab_size, kMaxVocabulary);
  config.width = fields.Size("hidden_size", 4096, kMaxWidth);
  const int64_t layers = fields.Size("num_hidden_layers", 32, kMaxCount);
  config.heads = fields.Size("num_attention_heads", 32, kMaxCount);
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
  config.head_dim = fields.Size("head_dim", config.width / config.heads, kMaxCount);
  if (config.head_dim == 0 || config.head_dim % 2 != 0) {
    fields.Refuse("head_dim", absl::StrCat("rotation needs a positive, even number of lanes in a "
                                           "head, not ",
                                           config.head_dim));
  }
  config.max_positions =
      fields.Size("max_position_embeddings", defaults.max_positions, kMaxPositions);
  config.norm_eps = fields.Fraction("rms_norm_eps", 1e-6);
  config.tied_embeddings = fields.Flag("tie_word_embeddings", false);
  config.layers.assign(
      layers, {.rotation = 0,
               .attention_scale = 1 / std::sqrt(config.head_dim),
               .attention_dropout = fields.Fraction("attention_dropout", 0),
               .mlp_width = fields.Size("intermediate_size", defaults.mlp_width, 4 * kMaxWidth),
               .gated_mlp = true,
               .activation = ReadActivation(fields, "hidden_act", "silu")});
  config.rotations = {ReadRotation(fields, config)};
  ReadSpecialTokens(fields, defaults.eos_tokens, config);
  config.own_fingerprint = {{"rotary_frequencies", Summary(config.rotations[0])},
                            {"pad_token", config.pad_token.value_or(-1)}};
  return config;
}

}  // namespace weft::trainer
