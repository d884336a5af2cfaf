// The register tile that products and attention are built on, and the packing of its operands.
#if defined(WEFT_MATH_TILE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef WEFT_MATH_TILE_INL_H_
#undef WEFT_MATH_TILE_INL_H_
#else
#define WEFT_MATH_TILE_INL_H_
#endif

#include <cstdint>
#include <type_traits>

#include "hwy/highway.h"
#include "runtime/cpu/math/simd-inl.h"
#include "runtime/cpu/math/tile.h"

HWY_BEFORE_NAMESPACE();
namespace weft::runtime::HWY_NAMESPACE {

// The columns of a tile, and of a panel: a matrix [any, kPanel].
inline constexpr int64_t kPanel = 2 * kLanes;
static_assert(kWidestPanel % kPanel == 0);

// Makes the compiler finish computing `a` and `b` here. Left alone, it moves an unrolled loop's
// loads ahead of the arithmetic, runs out of registers, and halves the speed.
HWY_INLINE void KeepOrder([[maybe_unused]] Floats& a, [[maybe_unused]] Floats& b) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE2
  asm volatile("" : "+v"(a.raw), "+v"(b.raw));
#endif
}

// Hides how two pointers are related. Otherwise the compiler derives one from the other at each
// use.
HWY_INLINE void KeepApart(const float*& a, const float*& b) { asm("" : "+r"(a), "+r"(b)); }

// A [kRows, kPanel] block of a product, held in registers.
template <int kRows>
class Tile {
 public:
  HWY_INLINE Tile() {
#pragma GCC unroll 6
    for (int row = 0; row < kRows; ++row) left_[row] = right_[row] = Zeros();
  }

  // Adds a [kRows, depth] times b [depth, kPanel]. If kTransposed, `a` is stored [depth, kRows].
  // Calls between() after every few steps along the depth.
  template <bool kTransposed, typename Between>
  HWY_INLINE void AddProduct(int64_t depth, ConstMatrix a, ConstMatrix b, Between between) {
    constexpr int64_t kStepsAtOnce = 4;
    // An address can add a stride once or twice, so each three rows have a pointer.
    ConstMatrix lower = a.From(kRows > 3 && !kTransposed ? 3 : 0, 0);
    const auto step = [&](int64_t k) WEFT_SIMD {
      const Floats left = Load(b[k]);
      const Floats right = Load(b[k] + kLanes);
#pragma GCC unroll 6
      for (int row = 0; row < kRows; ++row) {
        const Floats factor = Splat(kTransposed ? a[k][row] : (row < 3 ? a : lower)[row % 3][k]);
        left_[row] = hn::MulAdd(factor, left, left_[row]);
        right_[row] = hn::MulAdd(factor, right, right_[row]);
        KeepOrder(left_[row], right_[row]);
      }
    };
    const auto advance = [&](int64_t steps) WEFT_SIMD {
      a.data += kTransposed ? steps * a.stride : steps;
      b.data += steps * b.stride;
      if (kTransposed) return;
      lower.data += steps;
      KeepApart(a.data, lower.data);
    };
    for (; depth >= kStepsAtOnce; depth -= kStepsAtOnce) {
#pragma GCC unroll 4
      for (int64_t k = 0; k < kStepsAtOnce; ++k) step(k);
      advance(kStepsAtOnce);
      between();
    }
#pragma GCC unroll 1
    for (; depth > 0; --depth) {
      step(0);
      advance(1);
    }
  }

  template <bool kTransposed>
  HWY_INLINE void AddProduct(int64_t depth, ConstMatrix a, ConstMatrix b) {
    AddProduct<kTransposed>(depth, a, b, [] {});
  }

  HWY_INLINE void Add(ConstMatrix addend) {
#pragma GCC unroll 6
    for (int row = 0; row < kRows; ++row) {
      left_[row] = hn::Add(left_[row], Load(addend[row]));
      right_[row] = hn::Add(right_[row], Load(addend[row] + kLanes));
    }
  }

  HWY_INLINE void StoreTo(Matrix c) const {
#pragma GCC unroll 6
    for (int row = 0; row < kRows; ++row) {
      Store(left_[row], c[row]);
      Store(right_[row], c[row] + kLanes);
    }
  }

 private:
  Floats left_[kRows];
  Floats right_[kRows];
};

// Covers `rows` with calls of body(first_row, height), where height is a std::integral_constant.
// No call crosses a multiple of kTileRows.
template <typename Body>
HWY_INLINE void ForEachTileRow(int64_t rows, Body body) {
  int64_t row = 0;
  for (; row + kTileRows <= rows; row += kTileRows) {
    body(row, std::integral_constant<int, kTileRows>());
  }
  if (row + 4 <= rows) {
    body(row, std::integral_constant<int, 4>());
    row += 4;
  }
  if (row + 2 <= rows) {
    body(row, std::integral_constant<int, 2>());
    row += 2;
  }
  if (row < rows) body(row, std::integral_constant<int, 1>());
}

// Block i of the result is the four floats at rows[4 * i] + column.
template <typename Tag>
HWY_INLINE hn::Vec<Tag> LoadBlocks(Tag tag, const float* const* rows, int64_t column) {
  if constexpr (hn::MaxLanes(Tag()) == 4) {
    return hn::LoadU(tag, rows[0] + column);
  } else {
    const hn::Half<Tag> half;
    return hn::Combine(tag, LoadBlocks(half, rows + hn::MaxLanes(half), column),
                       LoadBlocks(half, rows, column));
  }
}

// to[j][i] = rows[i][column + j] for j < 4 and i < kLanes.
HWY_INLINE void TransposeFourColumns(const float* const* rows, int64_t column, Matrix to) {
  const Floats a = LoadBlocks(kFloats, rows, column);
  const Floats b = LoadBlocks(kFloats, rows + 1, column);
  const Floats c = LoadBlocks(kFloats, rows + 2, column);
  const Floats d = LoadBlocks(kFloats, rows + 3, column);
  const Floats ac_low = hn::InterleaveLower(kFloats, a, c);
  const Floats ac_high = hn::InterleaveUpper(kFloats, a, c);
  const Floats bd_low = hn::InterleaveLower(kFloats, b, d);
  const Floats bd_high = hn::InterleaveUpper(kFloats, b, d);
  Store(hn::InterleaveLower(kFloats, ac_low, bd_low), to[0]);
  Store(hn::InterleaveUpper(kFloats, ac_low, bd_low), to[1]);
  Store(hn::InterleaveLower(kFloats, ac_high, bd_high), to[2]);
  Store(hn::InterleaveUpper(kFloats, ac_high, bd_high), to[3]);
}

// Makes `count` rows of `depth` floats the columns of a panel. The last row fills any that remain.
HWY_INLINE void TransposeToPanel(ConstMatrix from, int64_t count, int64_t depth, float* panel) {
  for (int64_t first = 0; first < kPanel; first += kLanes) {
    const float* rows[kLanes];
    for (int64_t i = 0; i < kLanes; ++i) rows[i] = from[HWY_MIN(first + i, count - 1)];
    const Matrix to{panel + first, kPanel};
    int64_t k = 0;
    for (; k + 4 <= depth; k += 4) TransposeFourColumns(rows, k, to.From(k, 0));
    for (; k < depth; ++k) {
      for (int64_t i = 0; i < kLanes; ++i) to[k][i] = rows[i][k];
    }
  }
}

}  // namespace weft::runtime::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
