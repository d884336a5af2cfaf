// Takes the constant masks out of attention's bias, as an interval of keys for each query. Kernels
// skip the keys outside the intervals, and never see a mask.
#pragma once

#include <vector>

#include "autograd/ir/builder.h"

namespace weft::trainer {

struct MaskBounds {
  // For each query, the first and the last key that it sees. Empty if the bias has no such mask.
  std::vector<double> first_keys;
  std::vector<double> last_keys;
  Tensor bias;  // What remains of it, such as a padding mask. Absent if nothing does.
};

// `bias` broadcasts to [batch, key head, group, queries, keys].
MaskBounds BoundsOfMasks(Tensor bias, int64_t queries, int64_t keys);

}  // namespace weft::trainer
