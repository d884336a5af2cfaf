// Dropout, which is its own gradient.
#pragma once

#include <cstdint>

#include "autograd/base/random.h"

namespace weft::runtime {

// y[i] = x[i] * (DropoutKeeps(stream[first_index + i], rate) ? 1 / (1 - rate) : 0), on the calling
// thread. y may be x.
void Dropout(const RandomStream& stream, uint64_t first_index, float rate, int64_t count,
             const float* x, float* y);

}  // namespace weft::runtime
