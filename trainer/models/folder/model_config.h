// What a Hugging Face config.json says about a model's arithmetic.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"

namespace weft {

class Json;

struct ModelConfig {
  enum class Family : uint8_t { kGpt2, kLlama, kQwen2 };
  enum class Activation : uint8_t { kGeluTanh, kGeluExact, kRelu, kSilu };

  Family family = Family::kLlama;
  int64_t vocab_size = 0;
  int64_t width = 0;
  int64_t layers = 0;
  int64_t heads = 0;
  int64_t kv_heads = 0;  // Divides `heads`.
  int64_t head_dim = 0;  // Need not be width / heads.
  int64_t mlp_width = 0;
  int64_t max_positions = 0;  // A hard limit only for GPT-2, whose positions are a table.
  double norm_eps = 0;
  Activation activation = Activation::kSilu;
  bool tied_embeddings = false;

  bool qkv_bias = false;
  bool attention_output_bias = false;
  bool mlp_bias = false;

  double embedding_dropout = 0;
  double attention_dropout = 0;  // On the probabilities.
  double residual_dropout = 0;   // On the output of each attention block and MLP.

  double initializer_range = 0;

  // Whether scores are divided by sqrt(head_dim), and by the layer's number counted from 1.
  bool scale_attn_weights = true;
  bool scale_attn_by_inverse_layer_idx = false;

  // Only tokens within the vocabulary are kept.
  std::vector<int32_t> eos_tokens;
  // In Llama and Qwen2, this row of the embedding starts at zero and gets no gradient from lookups.
  std::optional<int32_t> pad_token;

  // Radians per position for each of the head_dim / 2 pairs of lanes. Empty for GPT-2.
  std::vector<double> rotary_inverse_frequencies;
  double rotary_attention_scaling = 1;  // Multiplies the cosines and sines.
};

// Absent fields take the defaults of the `transformers` class. A field that changes the arithmetic
// in a way that ModelConfig cannot express is refused by name.
absl::StatusOr<ModelConfig> ParseModelConfig(const Json& json);

// An object of plain values, one for each thing that changes what the model computes from its
// weights. It does not depend on how config.json spells them. Checkpoints store it, so a member
// keeps its name and meaning for good.
Json Fingerprint(const ModelConfig& config);

}  // namespace weft
