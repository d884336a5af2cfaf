// What Llama shares with the families that descend from it: RMS norms, rotary positions, grouped
// key heads, a gated MLP, and the names of their config fields and weights.
#pragma once

#include <cstdint>
#include <optional>

#include "trainer/io/json.h"
#include "trainer/models/folder/family.h"

namespace weft::trainer {

// The values that a family's class in `transformers` gives to absent fields.
struct LlamaDefaults {
  int64_t vocab_size = 0;
  std::optional<int64_t> kv_heads;  // Unset: as many as the query heads.
  int64_t mlp_width = 0;
  int64_t max_positions = 0;
  Json eos_tokens = Json::Array();
  bool heads_must_divide_width = false;  // Unless the config gives head_dim.
};

// All of the result's layers are alike, and have no biases.
ModelConfig ReadLlamaLike(const ConfigFields& fields, const LlamaDefaults& defaults);

}  // namespace weft::trainer
