// Rotary position embedding.
#pragma once

#include <cstdint>

#include "runtime/cpu/math/thread_pool.h"

namespace weft::runtime {

struct RotaryShape {
  int64_t batch = 0;
  int64_t length = 0;
  int64_t heads = 0;
  int64_t head_dim = 0;  // Even.
};

// x and y are [batch, length, heads, head_dim]; cos and sin are [length, head_dim / 2]. With
// j = i + head_dim / 2, y[i] = x[i] cos[i] - x[j] sin[i] and y[j] = x[j] cos[i] + x[i] sin[i].
// `inverse` turns the other way, which is the gradient. y may be x.
void Rotary(ThreadPool& pool, const RotaryShape& shape, const float* x, const float* cos,
            const float* sin, bool inverse, float* y);

}  // namespace weft::runtime
