// Matrix products in which each expert's rows have a matrix of their own, summed in float32.
//
// The loops are those of gemm_plan.h. But the counts are known only at run time, so each thread
// takes the same columns of every expert, which shares the work evenly whatever the routing.
// A result's bits do not depend on the number of threads.
#pragma once

#include <cstdint>

#include "runtime/cpu/math/matrix.h"
#include "runtime/cpu/math/microkernel.h"
#include "runtime/cpu/math/routing.h"
#include "runtime/cpu/math/thread_pool.h"

namespace weft::runtime::inline math {

// Row i is row index[i] of the matrix, or row i if there is no index. Other rows are not touched.
template <typename Void>
struct IndexedRowsView {
  IndexedRowsView From(int64_t row, int64_t column) const {
    if (index == nullptr) return {matrix.From(row, column)};
    return {matrix.From(0, column), index + row};
  }
  AnyMatrixView<Void> Row(int64_t row) const {
    return matrix.From(index == nullptr ? row : index[row], 0);
  }

  AnyMatrixView<Void> matrix;
  const int32_t* index = nullptr;
};

using IndexedRows = IndexedRowsView<void>;
using ConstIndexedRows = IndexedRowsView<const void>;

// A matrix for each expert: [experts, in, out], or [experts, out, in] if transposed.
struct ExpertMatrices {
  const void* data;
  int64_t in;
  int64_t out;
  bool transposed;
  bool narrow = false;  // They are bfloat16 even if the microkernel is for float32.
};

// All matrices are dense, so a stride is also a width. Operands have the microkernel's type.
class GroupedGemm {
 public:
  // No call may have more rows than `most_rows`, or a matrix wider than `most_columns`.
  GroupedGemm(const Microkernel& kernel, int64_t most_rows, int64_t most_columns, int threads);

  const Microkernel& kernel() const { return kernel_; }
  int64_t workspace_bytes() const;

  // c[row] = a[row] * b[the row's expert] + addend[row]. The addend may be null, or c.
  void Multiply(ThreadPool& pool, const RowGroups& groups, ConstIndexedRows a, ExpertMatrices b,
                ConstAnyMatrix addend, IndexedRows c, void* workspace) const;

  // c[expert] = the sum of the outer products of its rows of a and b, + addend[expert].
  // The addend may be null, or c.
  void SumOuterProducts(ThreadPool& pool, const RowGroups& groups, ConstIndexedRows a,
                        ConstIndexedRows b, ConstAnyMatrix addend, AnyMatrix c,
                        void* workspace) const;

 private:
  class Worker;

  // One thread's scratch, in floats.
  int64_t PanelFloats() const;
  int64_t StripFloats() const;
  int64_t GatheredFloats() const;
  int64_t SumsFloats() const;
  int64_t ScratchFloats() const;

  Microkernel kernel_;
  int threads_;
  int64_t block_rows_;
  int64_t block_columns_;
  int64_t block_depth_;
};

}  // namespace weft::runtime::inline math
