// How attention is cut into tasks, and what scratch each one has.
#pragma once

#include <algorithm>
#include <cstdint>

#include "runtime/cpu/math/attention.h"
#include "runtime/cpu/math/sizes.h"
#include "runtime/cpu/math/tile.h"

namespace weft::runtime::inline math {

// Keys are taken this many at a time, so that their scores stay in the L1 cache.
inline constexpr int64_t kKeyChunk = 16 * kTileRows;

// Here a head is one key head of one sequence, with its queries * group rows. If there are fewer
// heads than threads, several tasks share a head and take turns at its panels of rows.
inline int64_t TasksPerHead(const AttentionShape& shape, int threads) {
  const int64_t heads = std::max<int64_t>(shape.batch * shape.key_heads, 1);
  const int64_t panels = CeilDiv(shape.queries * shape.group, kWidestPanel);
  return std::max<int64_t>(std::min(threads / heads, panels), 1);
}

// Cuts one worker's share of a workspace into arrays of whole cache lines.
class ScratchCutter {
 public:
  // With a null `start` it only counts.
  explicit ScratchCutter(float* start) : start_(start) {}

  Matrix Take(int64_t rows, int64_t columns) {
    const Matrix matrix = Matrix{start_, columns}.From(0, floats_);
    floats_ += RoundUp(rows * columns, kLineFloats);
    return matrix;
  }

  int64_t floats() const { return floats_; }

 private:
  float* start_;
  int64_t floats_ = 0;
};

}  // namespace weft::runtime::inline math
