// Reads the fields that the mixtures of experts have in common.
#pragma once

#include <cstdint>
#include <functional>

#include "trainer/models/folder/family.h"

namespace weft::trainer {

struct SparseLayers {
  // The values that a family's class in `transformers` gives to absent fields.
  int64_t default_experts = 0;
  int64_t default_experts_per_token = 0;
  double default_balance_weight = 0.001;

  int64_t expert_width = 0;
  bool normalizes_picks = false;
  // Given a layer's number. Unset: all are sparse.
  std::function<bool(int64_t)> is_sparse;
};

// Gives a Llama-like config its experts, under the names that Qwen and OLMoE have for them.
void ReadSparseLayers(const ConfigFields& fields, const SparseLayers& sparse, ModelConfig& config);

}  // namespace weft::trainer
