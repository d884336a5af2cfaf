// The microkernel for vector registers.
#if defined(WEFT_MATH_TILE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef WEFT_MATH_TILE_INL_H_
#undef WEFT_MATH_TILE_INL_H_
#else
#define WEFT_MATH_TILE_INL_H_
#endif

#include <bit>
#include <cstdint>

#include "hwy/highway.h"
#include "runtime/cpu/math/matrix.h"
#include "runtime/cpu/math/microkernel.h"
#include "runtime/cpu/math/prefetcher.h"
#include "runtime/cpu/math/simd-inl.h"
#include "runtime/cpu/math/words-inl.h"

HWY_BEFORE_NAMESPACE();
namespace weft::runtime::HWY_NAMESPACE {

// A tile's rows are two vectors each. Their sums and three operands must fit in the registers.
inline constexpr int kTileRows = HWY_TARGET == HWY_AVX3 ? 12 : 6;

// Makes the compiler finish computing `a` and `b` here. Left alone, it moves an unrolled loop's
// loads ahead of the arithmetic, runs out of registers, and halves the speed.
HWY_INLINE void KeepOrder([[maybe_unused]] Floats& a, [[maybe_unused]] Floats& b) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE2
  asm volatile("" : "+v"(a.raw), "+v"(b.raw));
#endif
}

// Hides where a pointer came from. Otherwise the compiler derives it from another at each use.
HWY_INLINE void KeepInRegister(const float*& pointer) { asm("" : "+r"(pointer)); }

// A [kRows, kPanel] block of a product, held in registers.
template <int kRows, bool kPairs>
class Tile {
 public:
  HWY_INLINE Tile() {
#pragma GCC unroll 16
    for (int row = 0; row < kRows; ++row) left_[row] = right_[row] = Zeros();
  }

  // Adds a [kRows, words] times a panel.
  HWY_INLINE void AddProduct(int64_t words, ConstMatrix a, const float* panel,
                             Prefetcher& prefetcher) {
    constexpr int64_t kStepsAtOnce = 4;
    // An x86 address can add a stride once or twice for free, so one pointer serves three rows.
    constexpr int kPointers = (kRows + 2) / 3;
    const float* rows[kPointers];
#pragma GCC unroll 4
    for (int64_t i = 0; i < kPointers; ++i) rows[i] = a[3 * i];
    const auto step = [&](int64_t k) WEFT_SIMD {
      const Floats left = Load(panel + (k * kPanel));
      const Floats right = Load(panel + (k * kPanel) + kLanes);
#pragma GCC unroll 16
      for (int row = 0; row < kRows; ++row) {
        const Floats factor = Splat(rows[row / 3][(row % 3 * a.stride) + k]);
        left_[row] = MulAdd(factor, left, left_[row]);
        right_[row] = MulAdd(factor, right, right_[row]);
        KeepOrder(left_[row], right_[row]);
      }
    };
    const auto advance = [&](int64_t steps) WEFT_SIMD {
      panel += steps * kPanel;
#pragma GCC unroll 4
      for (const float*& row : rows) KeepInRegister(row += steps);
    };
    for (; words >= kStepsAtOnce; words -= kStepsAtOnce) {
#pragma GCC unroll 4
      for (int64_t k = 0; k < kStepsAtOnce; ++k) step(k);
      advance(kStepsAtOnce);
      prefetcher.Fetch(kTileRows / 6);  // A line for every 24 cycles.
    }
#pragma GCC unroll 1
    for (; words > 0; --words) {
      step(0);
      advance(1);
    }
  }

  HWY_INLINE void Add(ConstMatrix addend) {
#pragma GCC unroll 16
    for (int row = 0; row < kRows; ++row) {
      left_[row] = hn::Add(left_[row], Load(addend[row]));
      right_[row] = hn::Add(right_[row], Load(addend[row] + kLanes));
    }
  }

  HWY_INLINE void StoreTo(Matrix c) const {
#pragma GCC unroll 16
    for (int row = 0; row < kRows; ++row) {
      Store(left_[row], c[row]);
      Store(right_[row], c[row] + kLanes);
    }
  }

 private:
  template <typename Vector>
  static HWY_INLINE Vector MulAdd(Vector a, Vector b, Vector sum) {
    if constexpr (kPairs) {
      return MulAddPairs(a, b, sum);
    } else {
      return hn::MulAdd(a, b, sum);
    }
  }

  Floats left_[kRows];
  Floats right_[kRows];
};

// Computes the rows of a product from `row` on, in tiles of kRows rows. Those left over go in tiles
// with fewer rows.
template <bool kPairs, int kRows = kTileRows>
HWY_NOINLINE void MultiplyTilesFrom(int64_t row, const PackedProduct& product,
                                    Prefetcher& prefetcher) {
  constexpr Microkernel kLayout = {.pairs = kPairs};
  const int64_t words = kLayout.Words(product.depth);
  const int64_t packed_words = kLayout.PackedWords(product.depth);
  for (; row + kRows <= product.rows; row += kRows) {
    for (int64_t column = 0; column < product.columns; column += kPanel) {
      Tile<kRows, kPairs> tile;
      tile.AddProduct(words, {product.a[row], product.a.stride},
                      product.panels + (column * packed_words), prefetcher);
      if (product.addend.data != nullptr) tile.Add(product.addend.From(row, column));
      tile.StoreTo({product.c[row] + column, product.c.stride});
    }
  }
  if constexpr (kRows > 1) {
    constexpr int kLower = static_cast<int>(std::bit_floor(kRows - 1U));
    if (row < product.rows) MultiplyTilesFrom<kPairs, kLower>(row, product, prefetcher);
  }
}

template <bool kPairs>
void MultiplyTiles(const PackedProduct& product, Prefetcher& prefetcher) {
  MultiplyTilesFrom<kPairs>(0, product, prefetcher);
}

}  // namespace weft::runtime::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
