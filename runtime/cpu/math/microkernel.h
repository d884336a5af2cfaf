// The innermost loops of matrix products and attention, for one type on one instruction set.
//
// A microkernel multiplies matrices of 32-bit words, and always sums in float32. Where the
// processor has bfloat16 units, a word is a pair of bfloat16s that follow each other along the
// depth. Otherwise it is one float, and packing widens bfloat16. Words are declared as floats.
//
//   a  [rows, words]                    row-major, packed or read in place
//   b  [columns / panel][words, panel]  packed into panels
//
// So AMX, AVX512-BF16 and plain multiply-adds share their layouts, and all the code around them.
#pragma once

#include <cstdint>
#include <optional>

#include "autograd/base/types.h"
#include "runtime/cpu/math/instruction_set.h"
#include "runtime/cpu/math/matrix.h"
#include "runtime/cpu/math/prefetcher.h"
#include "runtime/cpu/math/sizes.h"

namespace weft::runtime::inline math {

// An operand of a product as [index, depth], where the index is a row of `a` or a column of `b`.
struct Factor {
  Factor From(int64_t index, int64_t depth) const {
    return {depth_first ? matrix.From(depth, index) : matrix.From(index, depth), depth_first};
  }

  ConstAnyMatrix matrix;
  bool depth_first = false;  // Whether it is stored as [depth, index].
};

// c = a * b + addend. The addend is null, c or disjoint from it.
struct PackedProduct {
  int64_t rows = 0;     // Rounded up to the microkernel's row_grain, in all the matrices.
  int64_t columns = 0;  // Rounded up to its panel, likewise.
  int64_t depth = 0;    // In elements.
  ConstMatrix a;
  const float* panels = nullptr;
  ConstMatrix addend;
  Matrix c;
};

struct Microkernel {
  constexpr int64_t Words(int64_t depth) const { return pairs ? (depth + 1) / 2 : depth; }

  // Packing pads the depth with zeros to this many words, and the index to a multiple of `panel`.
  constexpr int64_t PackedWords(int64_t depth) const { return RoundUp(Words(depth), kLineFloats); }

  // `a` as `multiply` can read it without packing, if it can.
  std::optional<ConstMatrix> InPlace(Factor a, int64_t rows, int64_t depth) const;

  DType dtype = DType::kF32;  // Of the operands.
  bool pairs = false;
  int64_t tile_rows = 0;
  int64_t panel = 0;      // The columns of a tile.
  int64_t row_grain = 1;  // `multiply` works on whole multiples of this many rows.
  // It also works on whole multiples of this many elements along the depth.
  int64_t depth_grain = 1;
  int64_t strip_rows = 0;   // The rows to give it at once: a multiple of `panel` and `row_grain`.
  int64_t block_words = 0;  // How much of b stays in the L2 cache.

  void (*pack_rows)(Factor a, int64_t rows, int64_t depth, Matrix to) = nullptr;
  void (*pack_panels)(Factor b, int64_t columns, int64_t depth, float* to) = nullptr;
  void (*multiply)(const PackedProduct& product, Prefetcher& prefetcher) = nullptr;

  // sums [columns] = a * b for a single row, which reads b once and so does not pack it.
  void (*multiply_row)(const void* a, Factor b, int64_t columns, int64_t depth,
                       float* sums) = nullptr;

  // c = sums + addend, rounded to c's type. The addend is null, c or disjoint from it.
  void (*store)(int64_t rows, int64_t columns, ConstMatrix sums, ConstAnyMatrix addend,
                AnyMatrix c) = nullptr;

  // See MicrokernelScope.
  void (*acquire)() = [] {};
  void (*release)() = [] {};
};

// The fastest for operands of `dtype` on this processor, using nothing better than `limit`.
Microkernel MicrokernelFor(DType dtype, InstructionSet limit = InstructionSet::kAmx);

// A thread may call `multiply` only while it holds one of these, which sets up AMX's registers.
class MicrokernelScope {
 public:
  explicit MicrokernelScope(const Microkernel& kernel) : release_(kernel.release) {
    kernel.acquire();
  }
  ~MicrokernelScope() { release_(); }
  MicrokernelScope(const MicrokernelScope&) = delete;
  MicrokernelScope& operator=(const MicrokernelScope&) = delete;

 private:
  void (*release_)();
};

}  // namespace weft::runtime::inline math
