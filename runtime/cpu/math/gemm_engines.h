// Single-threaded matrix products, over which Gemm spreads its work.
#pragma once

#include <cstdint>

#include "runtime/cpu/math/sizes.h"
#include "runtime/cpu/math/tile.h"

namespace weft::runtime::inline math {

// c [m, n] = op(a) * op(b) + addend, where m, n and k are positive. addend is null, c or disjoint.
struct Product {
  // The part of this product within three ranges. It keeps the addend.
  Product Block(Range rows, Range columns, Range depths) const {
    return {.m = rows.size(),
            .n = columns.size(),
            .k = depths.size(),
            .transpose_a = transpose_a,
            .transpose_b = transpose_b,
            .a = transpose_a ? a.From(depths.begin, rows.begin) : a.From(rows.begin, depths.begin),
            .b = transpose_b ? b.From(columns.begin, depths.begin)
                             : b.From(depths.begin, columns.begin),
            .addend = addend.From(rows.begin, columns.begin),
            .c = c.From(rows.begin, columns.begin)};
  }

  int64_t m = 0;
  int64_t n = 0;
  int64_t k = 0;
  bool transpose_a = false;
  bool transpose_b = false;
  ConstMatrix a;
  ConstMatrix b;
  ConstMatrix addend;
  Matrix c;
};

// Enough for any product within these sizes; a whole number of cache lines.
int64_t HighwayScratchFloats(int64_t m, int64_t n, int64_t k, bool transpose_a);
void HighwayMultiply(const Product& product, float* scratch);

// Whether this processor runs the instruction set for which HighwayMultiply was tuned.
bool HighwayIsTuned();

// Adds op(a) * op(b) to c if `accumulate`, else overwrites c; ignores the addend. Returns false if
// oneDNN ran out of memory for its buffers.
bool OneDnnMultiply(const Product& product, bool accumulate);

}  // namespace weft::runtime::inline math
