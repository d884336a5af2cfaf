// The meaning of single elements, which references and kernels share.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <limits>

#include "autograd/base/random.h"
#include "autograd/base/types.h"

namespace weft {

// What `value` becomes in a tensor of `dtype`. Float32 keeps every digit, since the reference
// interpreter is there to show what float32 arithmetic approximates.
inline double RoundTo(DType dtype, double value) {
  switch (dtype) {
    case DType::kF32:
      return value;
    case DType::kBF16:
      return BF16ToFloat(FloatToBF16(static_cast<float>(value)));
    case DType::kI32:
      if (std::isnan(value)) return 0;
      return std::clamp<double>(std::trunc(value), std::numeric_limits<int32_t>::min(),
                                std::numeric_limits<int32_t>::max());
    case DType::kBool:
      return value != 0 ? 1 : 0;
  }
  return value;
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
