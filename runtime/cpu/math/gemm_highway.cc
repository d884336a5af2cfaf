// A product in the manner of BLIS, turned for row-major results. A block of b is packed into panels
// that stay in the L2 cache. Each strip of six rows of `a` stays in L1 while it meets all of them,
// so c is written along its rows, and `a` needs packing only if it is transposed.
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
namespace weft::HWY_NAMESPACE {
namespace {

// A block of b fills half of a 512 KiB L2 cache.
constexpr int64_t kBlockDepth = 256;
constexpr int64_t kBlockColumns = 256;
constexpr int64_t kBlockRows = 256 * kTileRows;

// A transposed `a` this narrow leaves little arithmetic for each float that is packed. It is taken
// in shallower blocks, so that all but a small first one arrive while another is multiplied.
constexpr int64_t kNarrowRows = 512;

// Memory that will be needed soon. Prefetches need not stay inside it: they cannot fault.
struct Upcoming {
  // Deals the rows out to `strips` strips, and a row's cache lines to the `tiles` of a strip.
  static Upcoming Spread(ConstMatrix block, int64_t rows, int64_t columns, int64_t strips,
                         int64_t tiles) {
    constexpr int64_t kMostLinesPerTile = 8;
    const int64_t lines = CeilDiv(columns, tiles * kLineFloats);
    return {block, std::min(CeilDiv(rows, strips), kMostLinesPerTile / lines), lines};
  }

  Upcoming ForStrip(int64_t strip) const { return {block.From(strip * rows, 0), rows, lines}; }

  HWY_INLINE void Prefetch(int64_t tile) const {
#pragma GCC unroll 1
    for (int64_t line = tile * lines; line < (tile + 1) * lines; ++line) {
#pragma GCC unroll 1
      for (int64_t row = 0; row < rows; ++row)
        __builtin_prefetch(block[row] + (line * kLineFloats), 0, 2);
    }
  }

  ConstMatrix block;
  int64_t rows = 0;   // Per strip.
  int64_t lines = 0;  // Per row and tile.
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
    TransposeToPanel(b.From(column, 0), columns - column, depth, panels + (column * depth));
  }
}

// Packs a [depth, rows] into strips [depth, kTileRows].
HWY_NOINLINE void PackStrips(ConstMatrix a, int64_t depth, int64_t rows, float* strips) {
  constexpr int64_t kRowsAtOnce = 8;
  const int64_t whole = rows / kTileRows * kTileRows;
  for (int64_t first = 0; first < depth; first += kRowsAtOnce) {
    const int64_t last = std::min(first + kRowsAtOnce, depth);
    for (int64_t row = 0; row < whole; row += kTileRows) {
      const Matrix strip{strips + (row * depth), kTileRows};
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
HWY_NOINLINE void MultiplyStrip(const Product strip, const Upcoming next_a, const Upcoming next_b) {
  const int64_t depth = strip.k;
  const ConstMatrix a{strip.a.data, kTransposed ? kTileRows : strip.a.stride};
  for (int64_t column = 0; column < strip.n; column += kPanel) {
    const Matrix c{strip.c.data + column, strip.c.stride};
    for (int row = 0; row < kRows; ++row) {
      __builtin_prefetch(c[row] + kPanel - 1, 0, 3);
      // The next strip of `a`.
      __builtin_prefetch(
          kTransposed ? a[depth + column] + (row * kLineFloats) : a[kRows + row] + column, 0, 2);
    }
    if (kTransposed) next_a.Prefetch(column / kPanel);
    next_b.Prefetch(column / kPanel);

    Tile<kRows> tile;
    tile.template AddProduct<kTransposed>(depth, a, {strip.b.data + (column * depth), kPanel});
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

template <bool kTransposed>
void MultiplyBlock(const Product& block, Upcoming next_a, Upcoming next_b) {
  ForEachTileRow(block.m, [&](int64_t row, auto height) WEFT_SIMD {
    const int64_t index = row / kTileRows;
    Product strip = block;
    strip.m = height();
    strip.a = kTransposed ? block.a.From(index * block.k, row % kTileRows) : block.a.From(row, 0);
    strip.addend = block.addend.From(row, 0);
    strip.c = block.c.From(row, 0);
    MultiplyStrip<height(), kTransposed>(strip, next_a.ForStrip(index), next_b.ForStrip(index));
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
  const bool narrow = product.transpose_a && product.m <= kNarrowRows;
  const Blocks depth_blocks(product.k, narrow ? kBlockDepth / 2 : kBlockDepth, kLineFloats);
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
    Upcoming next_a;
    Upcoming next_b;
    if (index + 1 < blocks) {
      next = block_at(index + 1);
      const int64_t strip_count = CeilDiv(block.m, kTileRows);
      const int64_t tiles = CeilDiv(block.n, kPanel);
      next_b = next.transpose_b ? Upcoming::Spread(next.b, next.n, next.k, strip_count, tiles)
                                : Upcoming::Spread(next.b, next.k, next.n, strip_count, tiles);
      if (narrow && next.a.data != block.a.data)
        next_a = Upcoming::Spread(next.a, next.k, next.m, strip_count, tiles);
    }

    if (index >= column_blocks.size()) block.addend = block.c;
    (block.transpose_b ? PackTransposedPanels : PackPanels)(block.b, block.k, block.n, panels);
    block.b = {panels, kPanel};
    if (block.transpose_a) {
      if (index % column_blocks.size() == 0) PackStrips(block.a, block.k, block.m, strips);
      block.a = {strips, kTileRows};
      MultiplyBlock<true>(block, next_a, next_b);
    } else {
      MultiplyBlock<false>(block, next_a, next_b);
    }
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
}  // namespace weft::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace weft::inline math {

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

}  // namespace weft::inline math
#endif
