// What Llama shares with the families that descend from it: RMS norms, rotary positions, grouped
// key heads, a gated MLP, and the names of their config fields and weights.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "trainer/io/json.h"
#include "trainer/models/families/rotation.h"
#include "trainer/models/folder/family.h"

namespace weft::trainer {

// The values that a family's class in `transformers` gives to absent fields.
struct LlamaDefaults {
  int64_t vocab_size = 0;
  int64_t width = 4096;
  int64_t layers = 32;
  int64_t heads = 32;
  std::optional<int64_t> kv_heads;  // Unset: as many as the query heads.
  std::optional<int64_t> head_dim;  // Unset: the width over the heads.
  int64_t mlp_width = 0;
  int64_t max_positions = 0;
  double norm_eps = 1e-6;
  bool tied_embeddings = false;
  std::string_view activation_field = "hidden_act";
  std::string_view activation = "silu";
  // Unset: the family reads its rotations itself.
  std::optional<RotationDefaults> rotation = RotationDefaults();
  Json eos_tokens = Json::Array();
  std::optional<int64_t> pad_token;
  bool heads_must_divide_width = false;  // Unless the config gives head_dim.
};

// All of the result's layers are alike, and have no biases.
ModelConfig ReadLlamaLike(const ConfigFields& fields, const LlamaDefaults& defaults);

}  // namespace weft::trainer
