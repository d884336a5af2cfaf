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

// The tiles' speed as a share of cuBLASLt's, estimated: they use none of Hopper's own instructions.
inline double GroupedTilesSpeed(double compute_capability) {
  return compute_capability >= 9 ? 0.5 : 0.8;
}

// An `experts` op works through its sorted choices in rounds, of which there are enough for the
// worst routing.
struct ExpertRounds {
  ExpertRounds(const Node& node, const autograd::ExpertSizes& sizes);

  // How many rounds keep their hidden units in the workspace.
  int64_t uncached() const { return count - (cached ? 1 : 0); }

  bool cached;    // Whether the first round's hidden units are in caches.
  int64_t rows;   // The most in one round.
  int64_t count;  // At least one.
};

}  // namespace weft::runtime::cuda
