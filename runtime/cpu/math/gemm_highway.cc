// A matrix product in the manner of BLIS, transposed for row-major results. A block of b is packed
// into panels that stay in the L2 cache. Each strip of six rows of `a` stays in L1 while it is
// multiplied by all the panels. So c is written along its rows, and `a` needs packing only if it is
// transposed.
#include <algorithm>
#include <cstdint>
#include <cstring>

#include "runtime/cpu/math/gemm_engines.h"
#include "runtime/cpu/math/sizes.h"
#include "runtime/cpu/math/tile.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/cpu/math/gemm_highway.cc"
#include "hwy/foreach_target.h"  // Must precede the other Highway headers.
#include "hwy/highway.h"
#include "runtime/cpu/math/simd-inl.h"
#include "runtime/cpu/math/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace weft::runtime::HWY_NAMESPACE {
namespace {

// A block of b fills half of a 512 KiB L2 cache.
constexpr int64_t kBlockDepth = 256;
constexpr int64_t kBlockColumns = 256;
constexpr int64_t kBlockRows = 256 * kTileRows;

// Starts to bring a column of cache lines into L2. A prefetch cannot fault, so here and below it
// need not stay inside its array.
HWY_INLINE void PrefetchLines(ConstMatrix first, int64_t rows) {
  for (int64_t row = 0; row < rows; ++row) __builtin_prefetch(first[row], 0, 2);
}

// Memory that will be needed soon, in runs as long as a strip. Each tile prefetches its own columns
// of every run, one at a time between its multiply-adds, which hide the cost.
class Lookahead {
 public:
  explicit Lookahead(int64_t run_length) : run_length_(run_length) {}

  // Drops the runs that a tile would have no time to prefetch.
  HWY_INLINE void Add(ConstMatrix block, int64_t rows, int64_t columns) {
    for (int64_t column = 0; column < columns; column += run_length_) {
      for (int64_t row = 0; row < rows && size_ < kMostRuns; ++row)
        runs_[size_++] = block[row] + column;
    }
  }

  const float* const* begin() const { return runs_; }
  const float* const* end() const { return runs_ + size_; }

 private:
  static constexpr int64_t kMostRuns = 32;

  int64_t run_length_;
  int64_t size_ = 0;
  const float* runs_[kMostRuns];
};

// Packs b [depth, columns] into panels [depth, kPanel].
HWY_NOINLINE void PackPanels(ConstMatrix b, int64_t depth, int64_t columns, float* panels) {
  constexpr int64_t kRowsAtOnce = 8;
  const int64_t whole = columns / kPanel * kPanel;
  for (int64_t first = 0; first < depth; first += kRowsAtOnce) {
    const int64_t last = std::min(first + kRowsAtOnce, depth);
    for (int64_t column = 0; column < whole; column += kPanel) {
      const Matrix panel{panels + (column * depth), kPanel};
      for (int64_t k = first; k < last; ++k) {
        PrefetchLines(b.From(k + kRowsAtOnce, column), 1);
        Store(Load(b[k] + column), panel[k]);
        Store(Load(b[k] + column + kLanes), panel[k] + kLanes);
      }
    }
  }
  if (whole == columns) return;
  const Matrix panel{panels + (whole * depth), kPanel};
  std::fill_n(panel.data, depth * kPanel, 0.0F);
  for (int64_t k = 0; k < depth; ++k) std::copy(b[k] + whole, b[k] + columns, panel[k]);
}

// The same from b [columns, depth].
HWY_NOINLINE void PackTransposedPanels(ConstMatrix b, int64_t depth, int64_t columns,
                                       float* panels) {
  for (int64_t column = 0; column < columns; column += kPanel) {
    const Matrix panel{panels + (column * depth), kPanel};
    for (int64_t k = 0; k < depth; k += kLineFloats) {
      PrefetchLines(b.From(column + kPanel, k), kPanel);
      TransposeToPanel(b.From(column, k), columns - column, std::min(kLineFloats, depth - k),
                       panel[k]);
    }
  }
}

// Packs a [depth, rows] into strips [depth, kTileRows].
HWY_NOINLINE void PackStrips(ConstMatrix a, int64_t depth, int64_t rows, float* strips) {
  constexpr int64_t kRowsAtOnce = 8;
  constexpr int64_t kStripsAhead = 8;
  const int64_t whole = rows / kTileRows * kTileRows;
  for (int64_t first = 0; first < depth; first += kRowsAtOnce) {
    const int64_t last = std::min(first + kRowsAtOnce, depth);
    for (int64_t row = 0; row < whole; row += kTileRows) {
      const Matrix strip{strips + (row * depth), kTileRows};
      PrefetchLines({strip[first + (kStripsAhead * depth)], kLineFloats},
                    kRowsAtOnce * kTileRows / kLineFloats);
      if (row % (2 * kTileRows) == 0) PrefetchLines(a.From(first + kRowsAtOnce, row), kRowsAtOnce);
#pragma GCC unroll 4
      for (int64_t k = first; k < last; ++k) {
        std::memcpy(strip[k], a[k] + row, kTileRows * kFloatBytes);
      }
    }
  }
  const Matrix strip{strips + (whole * depth), kTileRows};
  for (int64_t k = 0; k < depth && whole < rows; ++k)
    std::copy(a[k] + whole, a[k] + rows, strip[k]);
}

// c = sums + addend, for a tile that is cut off by the edge of c.
HWY_NOINLINE void StoreEdge(int64_t rows, int64_t columns, ConstMatrix sums, ConstMatrix addend,
                            Matrix c) {
  for (int64_t row = 0; row < rows; ++row) {
    ForEachChunk(0, columns, [&](auto chunk) WEFT_SIMD {
      const Floats sum = chunk.Load(sums[row]);
      chunk.Store(addend.data == nullptr ? sum : hn::Add(sum, chunk.Load(addend[row])), c[row]);
    });
  }
}

// One strip of c: strip.m is kRows, b is packed, and so is `a` if kTransposed.
template <int kRows, bool kTransposed>
HWY_NOINLINE void MultiplyStrip(const Product& strip, const Lookahead& lookahead) {
  const ConstMatrix a{strip.a.data, kTransposed ? kTileRows : strip.a.stride};
  const float* const* const last_run = lookahead.end();
  for (int64_t column = 0; column < strip.n; column += kPanel) {
    const ConstMatrix panel{strip.b.data + (column * strip.k), kPanel};
    const float* const* run = lookahead.begin();
    Tile<kRows> tile;
    tile.template AddProduct<kTransposed>(strip.k, a, panel, [&]() WEFT_SIMD {
      if (run != last_run)
        PrefetchLines({*run++ + column, kLineFloats}, CeilDiv(kPanel, kLineFloats));
    });
    const Matrix c{strip.c.data + column, strip.c.stride};
    const ConstMatrix addend = strip.addend.From(0, column);
    if (HWY_LIKELY(column + kPanel <= strip.n)) {
      if (addend.data != nullptr) tile.Add(addend);
      tile.StoreTo(c);
    } else {
      float edge[kRows * kPanel];
      tile.StoreTo({edge, kPanel});
      StoreEdge(kRows, strip.n - column, {edge, kPanel}, addend, c);
    }
  }
}

// `next_b` is the block [b_rows, b_columns] that will be packed after this one.
template <bool kTransposed>
void MultiplyBlock(const Product& block, ConstMatrix next_b, int64_t b_rows, int64_t b_columns) {
  const int64_t b_rows_per_strip = CeilDiv(b_rows, CeilDiv(block.m, kTileRows));
  const bool adds_other_matrix =
      block.addend.data != nullptr && block.addend.data != block.c.data && block.addend.stride != 0;
  ForEachTileRow(block.m, [&](int64_t row, auto height) WEFT_SIMD {
    const int64_t index = row / kTileRows;
    Product strip = block;
    strip.m = height();
    strip.a = kTransposed ? block.a.From(index * block.k, row % kTileRows) : block.a.From(row, 0);
    strip.addend = block.addend.From(row, 0);
    strip.c = block.c.From(row, 0);

    Lookahead lookahead(block.n);
    // A row of a tile may straddle two cache lines. The previous tile has already loaded the first.
    lookahead.Add(strip.c.From(0, kPanel - 1), height(), block.n);
    if (adds_other_matrix) lookahead.Add(strip.addend.From(0, kPanel - 1), height(), block.n);
    if (kTransposed) {
      lookahead.Add(strip.a.From(block.k, 0), 1, block.k * kTileRows);
    } else {
      lookahead.Add(strip.a.From(height(), 0), kTileRows, block.k);
    }
    const int64_t b_row = index * b_rows_per_strip;
    lookahead.Add(next_b.From(b_row, 0), std::min(b_rows_per_strip, b_rows - b_row), b_columns);
    MultiplyStrip<height(), kTransposed>(strip, lookahead);
  });
}

// A single row reads b once, so packing it would only double the time.
void MultiplyVector(const Product& product) {
  const int64_t a_step = product.transpose_a ? product.a.stride : 1;
  const float* a = product.a.data;
  const ConstMatrix b = product.b;
  const float* addend = product.addend.data;
  float* c = product.c.data;
  if (product.transpose_b) {
    for (int64_t j = 0; j < product.n; ++j) {
      const double dot = Sum(product.k, [&](Floats sum, auto chunk) WEFT_SIMD {
        return hn::MulAdd(chunk.Load(a), chunk.Load(b[j]), sum);
      });
      c[j] = static_cast<float>(addend == nullptr ? dot : dot + addend[j]);
    }
    return;
  }
  ForEachTileRow(product.k, [&](int64_t first, auto height) WEFT_SIMD {
    Floats factors[height()];
    for (int k = 0; k < height(); ++k) factors[k] = Splat(a[(first + k) * a_step]);
    ForEachChunk(0, product.n, [&](auto chunk) WEFT_SIMD {
      Floats sum = addend == nullptr ? Zeros() : chunk.Load(addend);
#pragma GCC unroll 6
      for (int k = 0; k < height(); ++k)
        sum = hn::MulAdd(factors[k], chunk.Load(b[first + k]), sum);
      chunk.Store(sum, c);
    });
    addend = c;
  });
}

int64_t PanelFloats(int64_t n, int64_t k) {
  return std::min(k, kBlockDepth) * RoundUp(std::min(n, kBlockColumns), kWidestPanel);
}

int64_t ScratchFloats(int64_t m, int64_t n, int64_t k, bool transpose_a) {
  const int64_t strip_rows = transpose_a ? RoundUp(std::min(m, kBlockRows), kTileRows) : 0;
  return PanelFloats(n, k) + RoundUp(strip_rows * std::min(k, kBlockDepth), kLineFloats);
}

// Cuts [0, count) into the fewest even blocks of at most `limit`, a multiple of `grain`.
class Blocks {
 public:
  Blocks(int64_t count, int64_t limit, int64_t grain)
      : count_(count), grain_(grain), size_(CeilDiv(count, limit)) {}

  int64_t size() const { return size_; }
  Range operator[](int64_t i) const { return EvenPart(count_, grain_, size_, i); }

 private:
  int64_t count_;
  int64_t grain_;
  int64_t size_;
};

// `strips` has room for all the rows of a transposed `a`.
void MultiplyRows(const Product& product, float* panels, float* strips) {
  const Blocks depth_blocks(product.k, kBlockDepth, kLineFloats);
  const Blocks column_blocks(product.n, kBlockColumns, kPanel);
  // The blocks of b are numbered along n, and then along k.
  const int64_t blocks = depth_blocks.size() * column_blocks.size();
  const auto block_at = [&](int64_t index) {
    return product.Block({0, product.m}, column_blocks[index % column_blocks.size()],
                         depth_blocks[index / column_blocks.size()]);
  };

  Product next = block_at(0);
  for (int64_t index = 0; index < blocks; ++index) {
    Product block = next;
    next = index + 1 < blocks ? block_at(index + 1) : Product();
    if (index >= column_blocks.size()) block.addend = block.c;
    (block.transpose_b ? PackTransposedPanels : PackPanels)(block.b, block.k, block.n, panels);
    block.b = {panels, kPanel};
    if (block.transpose_a) {
      if (index % column_blocks.size() == 0) PackStrips(block.a, block.k, block.m, strips);
      block.a = {strips, kTileRows};
    }
    (block.transpose_a ? MultiplyBlock<true>
                       : MultiplyBlock<false>)(block, next.b, next.transpose_b ? next.n : next.k,
                                               next.transpose_b ? next.k : next.n);
  }
}

void MultiplyProduct(const Product& product, float* scratch) {
  if (product.m == 1 && !(product.transpose_a && product.transpose_b)) {
    MultiplyVector(product);
    return;
  }
  const Blocks row_blocks(product.m, product.transpose_a ? kBlockRows : 2 * kBlockRows, kTileRows);
  for (int64_t i = 0; i < row_blocks.size(); ++i) {
    MultiplyRows(product.Block(row_blocks[i], {0, product.n}, {0, product.k}), scratch,
                 scratch + PanelFloats(product.n, product.k));
  }
}

bool IsTuned() { return HWY_TARGET == HWY_AVX2; }

}  // namespace
}  // namespace weft::runtime::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace weft::runtime::inline math {

HWY_EXPORT(ScratchFloats);
HWY_EXPORT(MultiplyProduct);
HWY_EXPORT(IsTuned);

int64_t HighwayScratchFloats(int64_t m, int64_t n, int64_t k, bool transpose_a) {
  return HWY_DYNAMIC_DISPATCH(ScratchFloats)(m, n, k, transpose_a);
}

void HighwayMultiply(const Product& product, float* scratch) {
  HWY_DYNAMIC_DISPATCH(MultiplyProduct)(product, scratch);
}

bool HighwayIsTuned() { return HWY_DYNAMIC_DISPATCH(IsTuned)(); }

}  // namespace weft::runtime::inline math
#endif
