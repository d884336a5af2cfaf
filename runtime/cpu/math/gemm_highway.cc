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

constexpr int64_t kBlockDepth = 256;
constexpr int64_t kBlockColumns = 256;
constexpr int64_t kBlockRows = 256 * kTileRows;

// Walks the cache lines of a block that will be needed soon, and asks for a few at a time.
class Prefetcher {
 public:
  Prefetcher() = default;
  Prefetcher(ConstMatrix block, int64_t rows, int64_t columns)
      : block_(block), rows_(rows), columns_(columns) {}

  int64_t lines() const { return rows_ * (CeilDiv(columns_, kLineFloats) + 1); }

  HWY_INLINE void Fetch(int64_t lines) {
    for (; lines > 0 && row_ < rows_; --lines) {
      __builtin_prefetch(block_[row_] + std::min(column_, columns_ - 1), 0, 2);
      if (column_ < columns_) {
        column_ += kLineFloats;
      } else {
        column_ = 0;
        ++row_;
      }
    }
  }

 private:
  ConstMatrix block_;
  int64_t rows_ = 0;
  int64_t columns_ = 0;
  int64_t row_ = 0;
  int64_t column_ = 0;
};

// Packs b [depth, columns] into panels [depth, kPanel].
void PackPanels(ConstMatrix b, int64_t depth, int64_t columns, float* panels) {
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
void PackTransposedPanels(ConstMatrix b, int64_t depth, int64_t columns, float* panels) {
  for (int64_t column = 0; column < columns; column += kPanel) {
    TransposeToPanel(b.From(column, 0), columns - column, depth, panels + (column * depth));
  }
}

// Packs a [depth, rows] into strips [depth, kTileRows].
void PackStrips(ConstMatrix a, int64_t depth, int64_t rows, float* strips) {
  constexpr int64_t kRowsAtOnce = 8;
  const int64_t whole = rows / kTileRows * kTileRows;
  for (int64_t first = 0; first < depth; first += kRowsAtOnce) {
    const int64_t last = std::min(first + kRowsAtOnce, depth);
    for (int64_t row = 0; row < whole; row += kTileRows) {
      const Matrix strip{strips + (row * depth), kTileRows};
      for (int64_t k = first; k < last; ++k) {
        std::memcpy(strip[k], a[k] + row, kTileRows * kFloatBytes);
      }
    }
  }
  const Matrix strip{strips + (whole * depth), kTileRows};
  for (int64_t k = 0; k < depth && whole < rows; ++k)
    std::copy(a[k] + whole, a[k] + rows, strip[k]);
}

// Multiplies kRows rows of `block` from `row` on. Its b is packed, and so is a transposed `a`.
template <int kRows, bool kTransposed>
HWY_NOINLINE void MultiplyStrip(const Product& block, int64_t row, Prefetcher& next_b,
                                int64_t lines_per_tile) {
  const int64_t depth = block.k;
  const int64_t in_strip = row % kTileRows;
  const ConstMatrix a =
      kTransposed ? ConstMatrix{block.a.data + ((row - in_strip) * depth) + in_strip, kTileRows}
                  : block.a.From(row, 0);
  for (int64_t column = 0; column < block.n; column += kPanel) {
    const ConstMatrix addend = block.addend.From(row, column);
    const Matrix c = block.c.From(row, column);
    for (int i = 0; i < kRows; ++i) __builtin_prefetch(c[i] + kPanel - 1, 0, 3);
    for (int i = 0; i < kRows; ++i)
      __builtin_prefetch(kTransposed ? a[depth] + (column * kRows) + i * 16 : a[i + kRows] + column,
                         0, 2);
    next_b.Fetch(lines_per_tile);
    Tile<kRows> tile;
    tile.template AddProduct<kTransposed>(depth, a, {block.b.data + (column * depth), kPanel});
    if (column + kPanel <= block.n) {
      if (addend.data != nullptr) tile.Add(addend);
      tile.StoreTo(c);
      continue;
    }
    float edge[kRows][kPanel];
    tile.StoreTo({edge[0], kPanel});
    for (int i = 0; i < kRows; ++i) {
      for (int64_t j = 0; j < block.n - column; ++j) {
        c[i][j] = addend.data == nullptr ? edge[i][j] : edge[i][j] + addend[i][j];
      }
    }
  }
}

template <bool kTransposed>
void MultiplyBlock(const Product& block, Prefetcher next_b) {
  const int64_t tiles = CeilDiv(block.m, kTileRows) * CeilDiv(block.n, kPanel);
  const int64_t lines_per_tile = std::min<int64_t>(CeilDiv(next_b.lines(), tiles), 8);
  ForEachTileRow(block.m, [&](int64_t row, auto height) WEFT_SIMD {
    MultiplyStrip<height(), kTransposed>(block, row, next_b, lines_per_tile);
  });
}

// A single row reads b once, so packing it would only double the time.
void MultiplyRow(const Product& product) {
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
  constexpr int64_t kRowsAtOnce = 8;
  for (int64_t first = 0; first < product.k; first += kRowsAtOnce, addend = c) {
    const int64_t last = std::min(first + kRowsAtOnce, product.k);
    ForEachChunk(0, product.n, [&](auto chunk) WEFT_SIMD {
      Floats sum = Zeros();
      for (int64_t k = first; k < last; ++k) {
        sum = hn::MulAdd(Splat(a[k * a_step]), chunk.Load(b[k]), sum);
      }
      chunk.Store(addend == nullptr ? sum : hn::Add(sum, chunk.Load(addend)), c);
    });
  }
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

void MultiplyProduct(const Product& product, float* scratch) {
  if (product.m == 1 && !(product.transpose_a && product.transpose_b)) {
    MultiplyRow(product);
    return;
  }
  float* panels = scratch;
  float* strips = scratch + PanelFloats(product.n, product.k);
  const Blocks row_blocks(product.m, product.transpose_a ? kBlockRows : 4 * kBlockRows, kTileRows);
  const Blocks depth_blocks(product.k, kBlockDepth, kLineFloats);
  const Blocks column_blocks(product.n, kBlockColumns, kPanel);

  // The blocks of b are numbered along n, and then along k.
  const int64_t b_blocks = depth_blocks.size() * column_blocks.size();
  const auto prefetcher = [&](int64_t index) {
    if (index == b_blocks) return Prefetcher();
    const Range depths = depth_blocks[index / column_blocks.size()];
    const Range columns = column_blocks[index % column_blocks.size()];
    const Range outer = product.transpose_b ? columns : depths;
    const Range inner = product.transpose_b ? depths : columns;
    return Prefetcher(product.b.From(outer.begin, inner.begin), outer.size(), inner.size());
  };

  for (int64_t i = 0; i < row_blocks.size(); ++i) {
    const Range rows = row_blocks[i];
    for (int64_t index = 0; index < b_blocks; ++index) {
      const Range depths = depth_blocks[index / column_blocks.size()];
      const Range columns = column_blocks[index % column_blocks.size()];
      if (product.transpose_a && columns.begin == 0) {
        PackStrips(product.a.From(depths.begin, rows.begin), depths.size(), rows.size(), strips);
      }
      if (product.transpose_b) {
        PackTransposedPanels(product.b.From(columns.begin, depths.begin), depths.size(),
                             columns.size(), panels);
      } else {
        PackPanels(product.b.From(depths.begin, columns.begin), depths.size(), columns.size(),
                   panels);
      }
      const ConstMatrix addend = depths.begin == 0 ? product.addend : ConstMatrix(product.c);
      const Product block = {
          .m = rows.size(),
          .n = columns.size(),
          .k = depths.size(),
          .a = product.transpose_a ? ConstMatrix{strips} : product.a.From(rows.begin, depths.begin),
          .b = {panels},
          .addend = addend.From(rows.begin, columns.begin),
          .c = product.c.From(rows.begin, columns.begin)};
      (product.transpose_a ? MultiplyBlock<true> : MultiplyBlock<false>)(block,
                                                                         prefetcher(index + 1));
    }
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
