// A random order that needs no memory: any one place in it is computed on its own.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <utility>

#include "autograd/base/random.h"

namespace weft::trainer {

// Where `position` goes under the permutation of [0, size) that `seed` and `epoch` pick.
constexpr int64_t ShuffledIndex(int64_t position, int64_t size, uint64_t seed, int64_t epoch) {
  // A Feistel network permutes the numbers of 2 * half_bits bits. Applied again until the result is
  // below `size`, it permutes those. Very narrow halves would favour some orders.
  constexpr uint64_t kRounds = 8;
  const int bits = std::bit_width(static_cast<uint64_t>(size - 1));
  const int half_bits = std::max((bits + 1) / 2, 3);
  const uint64_t mask = (uint64_t{1} << half_bits) - 1;
  const RandomStream random(seed, epoch, StableHash("shuffle"));
  uint64_t index = position;
  do {
    uint64_t left = index >> half_bits;
    uint64_t right = index & mask;
    for (uint64_t round = 0; round < kRounds; ++round) {
      left = std::exchange(right, left ^ (random[(round << 32) | right] & mask));
    }
    index = (left << half_bits) | right;
  } while (std::cmp_greater_equal(index, size));
  return static_cast<int64_t>(index);
}

}  // namespace weft::trainer
