// The sizes of a mixture of experts.
#pragma once

#include <cstdint>
#include <optional>

#include "trainer/models/model.h"

namespace weft::trainer {

struct ExpertCounts {
  int64_t experts = 0;  // In a sparse layer.
  int64_t picks = 0;    // For each token.
  // All the model's, and those that one token meets. Adapters do not count.
  int64_t parameters = 0;
  int64_t active_parameters = 0;
};

// Nothing for a dense model.
std::optional<ExpertCounts> ExpertCountsOf(const Model& model);

}  // namespace weft::trainer
