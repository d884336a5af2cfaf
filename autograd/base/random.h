// Counter-based random numbers: a value depends only on its key and index, not on the rank or time.
// That keeps initial weights, dropout masks and data order the same under every layout.
#pragma once

#include <cstdint>
#include <string_view>

namespace weft {

// Chris Wellons's "lowbias32" constants. All 32-bit, so that kernels can do it in SIMD lanes.
constexpr uint32_t Mix32(uint32_t x) {
  x = (x ^ (x >> 16)) * 0x7feb352dU;
  x = (x ^ (x >> 15)) * 0x846ca68bU;
  return x ^ (x >> 16);
}

// SplitMix64's output function.
constexpr uint64_t Mix64(uint64_t x) {
  x += 0x9e3779b97f4a7c15ULL;
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9ULL;
  x = (x ^ (x >> 27)) * 0x94d049bb133111ebULL;
  return x ^ (x >> 31);
}

// A hash that, unlike absl::Hash, is the same in every process.
constexpr uint64_t StableHash(std::string_view text) {
  uint64_t hash = 0;
  for (const char c : text) hash = Mix64(hash ^ static_cast<unsigned char>(c));
  return hash;
}

// An endless array of random 32-bit words.
class RandomStream {
 public:
  constexpr RandomStream(uint64_t seed, uint64_t step, uint64_t purpose)
      : key_(Mix64(Mix64(Mix64(seed) ^ step) ^ purpose)) {}

  constexpr uint32_t operator[](uint64_t index) const {
    const uint64_t shifted = index ^ key_;
    return Mix32(Mix32(static_cast<uint32_t>(shifted)) + static_cast<uint32_t>(shifted >> 32));
  }

 private:
  uint64_t key_;
};

// Word `index` of the short stream that one random word seeds.
constexpr uint32_t DerivedBits(uint32_t parent, uint32_t index) {
  return Mix32(parent + (index * 0x9e3779b9U));
}

// Uniform in [0, 1), and exact in float32.
constexpr float UnitUniform(uint32_t bits) { return static_cast<float>(bits >> 8) * 0x1p-24F; }

// Whether dropout at `rate` keeps the element that drew `bits`.
constexpr bool DropoutKeeps(uint32_t bits, float rate) { return UnitUniform(bits) >= rate; }

}  // namespace weft
