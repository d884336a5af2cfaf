// How a GPU runs grouped products and layers of experts.
#pragma once

#include <cstdint>
#include <string_view>

#include "autograd/base/types.h"
#include "autograd/ir/graph.h"
#include "autograd/ops/experts.h"

namespace weft::runtime::cuda {

inline constexpr std::string_view kGroupedTilesKernel = "grouped_tiles";

// Why products with matrices of this size take the plain tiles, or "" if they do not.
std::string_view WhyNotOnTensorCores(DType dtype, int64_t height, int64_t width);

// The speed of Weft's tensor-core tiles as a fraction of cuBLASLt's. It is an estimate, which
// allows for the tiles using none of Hopper's new instructions.
inline double GroupedTilesSpeed(double compute_capability) {
  return compute_capability >= 9 ? 0.5 : 0.8;
}

// An `experts` op processes its sorted choices in rounds. Their number is fixed before launch, and
// is enough for the most uneven routing.
struct ExpertRounds {
  ExpertRounds(const Node& node, const autograd::ExpertSizes& sizes);

  // How many rounds keep their hidden units in the workspace.
  int64_t uncached() const { return count - (cached ? 1 : 0); }

  bool cached;    // Whether the first round's hidden units are in caches.
  int64_t rows;   // The most in one round.
  int64_t count;  // At least one.
};

}  // namespace weft::runtime::cuda
