// Arithmetic on single elements that the reference interpreter and the kernels must agree on.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <limits>

#include "autograd/base/random.h"
#include "autograd/base/types.h"

namespace weft {

// What `value` becomes in a tensor of `dtype`. Float32 is not rounded, because the reference
// interpreter computes the exact values that float32 arithmetic approximates.
inline double RoundTo(DType dtype, double value) {
  if (dtype == DType::kF32) return value;
  uint64_t element = 0;
  WriteElement(dtype, value, &element);
  return ReadElement(dtype, &element);
}

// The contents of the input Builder::kRandomKey.
using RandomKey = std::array<int32_t, 3>;

constexpr RandomKey MakeRandomKey(uint64_t seed, int64_t step) {
  return {static_cast<int32_t>(seed), static_cast<int32_t>(seed >> 32), static_cast<int32_t>(step)};
}

constexpr RandomStream StreamFromKey(const RandomKey& key, int64_t stream) {
  const auto word = [&](int i) { return uint64_t{static_cast<uint32_t>(key[i])}; };
  return {word(0) | (word(1) << 32), word(2), static_cast<uint64_t>(stream)};
}

}  // namespace weft
