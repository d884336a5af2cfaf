// Turns a stable sort of numbers into a plain sort of distinct integers, so that every device and
// algorithm gives the same order. GPU kernels include this too.
#pragma once

#include <cstdint>

namespace weft::runtime {

// What is sorted by is in the high half, and the element's position in the low half.
using SortKey = uint64_t;

constexpr SortKey MakeSortKey(uint32_t order, int64_t position) {
  return (SortKey{order} << 32) | static_cast<uint32_t>(position);
}
constexpr uint32_t OrderOf(SortKey key) { return key >> 32; }
constexpr uint32_t PositionOf(SortKey key) { return static_cast<uint32_t>(key); }

// A word that orders as the int or the float32 with these bits does. The two zeros are equal, and
// every NaN is the largest.
constexpr uint32_t OrderOfBits(uint32_t bits, bool is_float) {
  constexpr uint32_t kSign = 0x80000000;
  constexpr uint32_t kInfinity = 0x7f800000;
  if (!is_float) return bits ^ kSign;
  const uint32_t size = bits & ~kSign;
  if (size > kInfinity) return UINT32_MAX;
  return bits == size ? kSign + size : kSign - size;
}

}  // namespace weft::runtime
