// How attention is cut into tasks, and what scratch each one has.
#pragma once

#include <algorithm>
#include <cstdint>

#include "runtime/cpu/math/attention.h"
#include "runtime/cpu/math/matrix.h"
#include "runtime/cpu/math/microkernel.h"
#include "runtime/cpu/math/sizes.h"

namespace weft::runtime::inline math {

// Keys are taken this many at a time, so that their scores stay in the L1 cache. It is a
// multiple of every microkernel's tile.
inline constexpr int64_t kKeyChunk = 96;

// Here a head is one key head of one sequence, with its queries * group rows. If there are fewer
// heads than threads, several tasks share a head and take turns at its panels of rows.
inline int64_t TasksPerHead(const Microkernel& kernel, const AttentionShape& shape, int threads) {
  const int64_t heads = std::max<int64_t>(shape.batch * shape.key_heads, 1);
  const int64_t panels = CeilDiv(shape.queries * shape.group, kernel.panel);
  return std::max<int64_t>(std::min(threads / heads, panels), 1);
}

// The keys of a long sequence do not fit in the L2 cache, and each panel of rows would read them
// from memory again. So a band of panels works on one stripe of the keys before it takes the next.
struct Blocking {
  static constexpr int64_t kMostPanels = 16;

  // A key has a row in each of `arrays` arrays of the scratch.
  Blocking(const Microkernel& kernel, const AttentionShape& shape, int64_t arrays) {
    const int64_t key_words = std::max<int64_t>(arrays * shape.head_dim, 1);
    stripe_keys = std::max<int64_t>(kernel.block_words / key_words / kKeyChunk, 1) * kKeyChunk;
    const int64_t panels = CeilDiv(shape.queries * shape.group, kernel.panel);
    if (shape.keys > stripe_keys) band_panels = std::clamp<int64_t>(panels, 1, kMostPanels);
  }

  int64_t stripe_keys;
  int64_t band_panels = 1;
};

// One head of k, v, dk or dv, as [keys, head_dim].
template <typename Void>
AnyMatrixView<Void> KeysOfHead(const AttentionShape& shape, int64_t head, Void* array,
                               DType dtype) {
  return AnyMatrixView<Void>{array, shape.key_heads * shape.head_dim, dtype}.From(
      head / shape.key_heads * shape.keys, head % shape.key_heads * shape.head_dim);
}

// Cuts one worker's share of a workspace into arrays of whole cache lines.
class ScratchCutter {
 public:
  // With a null `start` it only counts.
  ScratchCutter(const Microkernel& kernel, float* start) : kernel_(kernel), start_(start) {}

  // Room for what the microkernel's pack_rows and pack_panels write.
  Matrix TakeRows(int64_t rows, int64_t depth) {
    // Short rows spread over the cache without further padding.
    const int64_t words = kernel_.PackedWords(depth);
    return Take(RoundUp(rows, kernel_.panel), words <= 64 ? words : words | kLineFloats);
  }
  float* TakePanels(int64_t columns, int64_t depth) {
    return Take(RoundUp(columns, kernel_.panel), kernel_.PackedWords(depth)).data;
  }

  // Room for the result of its multiply.
  Matrix TakeSums(int64_t rows, int64_t columns) {
    return Take(RoundUp(rows, kernel_.panel), RoundUp(columns, kernel_.panel));
  }

  Matrix Take(int64_t rows, int64_t columns) {
    const Matrix matrix = Matrix{start_, columns}.From(0, floats_);
    floats_ += RoundUp(rows * columns, kLineFloats);
    return matrix;
  }

  int64_t floats() const { return floats_; }

 private:
  const Microkernel& kernel_;
  float* start_;
  int64_t floats_ = 0;
};

}  // namespace weft::runtime::inline math
