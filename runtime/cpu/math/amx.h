// The microkernel for Intel's Advanced Matrix Extensions (AMX).
//
// AMX has eight tile registers, here each of 16 rows of 16 words. One instruction multiplies two of
// them and adds the product to a third. Four hold a 32 x 32 block of sums, two hold `a` and two b.
// The instructions are a template parameter, so that tests can emulate them on any processor.
#pragma once

#include <cstdint>

#include "runtime/cpu/math/matrix.h"
#include "runtime/cpu/math/microkernel.h"
#include "runtime/cpu/math/prefetcher.h"
#include "runtime/cpu/math/sizes.h"

namespace weft::runtime::inline math {

inline constexpr int64_t kAmxTile = 16;
inline constexpr int64_t kAmxBlock = 2 * kAmxTile;

template <typename Amx>
void MultiplyWithAmx(const PackedProduct& product, Prefetcher& prefetcher) {
  // Tiles 0 to 3 are the sums: upper left, upper right, lower left and lower right.
  enum : uint8_t { kUpper = 4, kLower, kLeft, kRight };
  constexpr int kLinesPerStep = 6;
  const int64_t words = RoundUp(CeilDiv(product.depth, 2), kAmxTile);
  for (int64_t row = 0; row < product.rows; row += kAmxBlock) {
    const ConstMatrix a = product.a.From(row, 0);
    for (int64_t column = 0; column < product.columns; column += kAmxBlock) {
      const ConstMatrix b{product.panels + (column * words), kAmxBlock};
      const auto for_each_sum = [&](auto matrix, auto body) {
        body.template operator()<0>(matrix.From(row, column));
        body.template operator()<1>(matrix.From(row, column + kAmxTile));
        body.template operator()<2>(matrix.From(row + kAmxTile, column));
        body.template operator()<3>(matrix.From(row + kAmxTile, column + kAmxTile));
      };
      for_each_sum(product.addend, []<int kTile>(ConstMatrix addend) {
        addend.data == nullptr ? Amx::template Zero<kTile>() : Amx::template Load<kTile>(addend);
      });
      // Tile registers are not renamed, so each load comes as late as it can: by then the last
      // product that read the register has had time to finish.
      for (int64_t word = 0; word < words; word += kAmxTile) {
        Amx::template Load<kUpper>({a[0] + word, a.stride});
        Amx::template Stream<kLeft>({b[word], b.stride});
        Amx::template MultiplyAdd<0, kUpper, kLeft>();
        Amx::template Stream<kRight>({b[word] + kAmxTile, b.stride});
        Amx::template MultiplyAdd<1, kUpper, kRight>();
        Amx::template Load<kLower>({a[kAmxTile] + word, a.stride});
        Amx::template MultiplyAdd<2, kLower, kLeft>();
        Amx::template MultiplyAdd<3, kLower, kRight>();
        prefetcher.Fetch(kLinesPerStep);
      }
      for_each_sum(product.c, []<int kTile>(Matrix c) { Amx::template Store<kTile>(c); });
    }
  }
}

// Turns the microkernel for AVX512-BF16, whose packing suits AMX too, into one for AMX.
template <typename Amx>
Microkernel WithAmx(Microkernel kernel) {
  kernel.tile_rows = kernel.row_grain = kernel.strip_rows = kAmxBlock;
  kernel.depth_grain = 2 * kAmxTile;
  kernel.block_words = 192 << 10;  // Sized for an L2 cache of 2 MiB.
  kernel.multiply = MultiplyWithAmx<Amx>;
  kernel.acquire = Amx::Configure;
  kernel.release = Amx::Release;
  return kernel;
}

#ifdef __x86_64__
// In assembly, because g++ 12's intrinsics do not tell the optimizer which memory they read.
struct AmxInstructions {
  static void Configure() {
    struct alignas(64) Configuration {
      uint8_t palette = 1;
      uint8_t start_row_and_reserved[15] = {};
      uint16_t row_bytes[16] = {64, 64, 64, 64, 64, 64, 64, 64};
      uint8_t rows[16] = {16, 16, 16, 16, 16, 16, 16, 16};
    };
    static constexpr Configuration kConfiguration;
    asm volatile("ldtilecfg %0" : : "m"(kConfiguration));
  }

  // Spares the operating system from saving the tiles whenever it switches threads.
  static void Release() { asm volatile("tilerelease"); }

  template <int kTile>
  static void Zero() {
    asm volatile("tilezero %%tmm%c0" : : "i"(kTile));
  }

  template <int kTile>
  static void Load(ConstMatrix from) {
    asm volatile("tileloadd (%0,%1,4), %%tmm%c2"
                 :
                 : "r"(from.data), "r"(from.stride), "i"(kTile)
                 : "memory");
  }

  // A load of what will not be read again soon, and so should not push `a` out of the L1 cache.
  template <int kTile>
  static void Stream(ConstMatrix from) {
    asm volatile("tileloaddt1 (%0,%1,4), %%tmm%c2"
                 :
                 : "r"(from.data), "r"(from.stride), "i"(kTile)
                 : "memory");
  }

  template <int kTile>
  static void Store(Matrix to) {
    asm volatile("tilestored %%tmm%c2, (%0,%1,4)"
                 :
                 : "r"(to.data), "r"(to.stride), "i"(kTile)
                 : "memory");
  }

  template <int kSums, int kA, int kB>
  static void MultiplyAdd() {
    asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(kSums), "i"(kA), "i"(kB));
  }
};
#endif

}  // namespace weft::runtime::inline math
