// Matrix products of float32 or bfloat16, summed in float32.
//
// Both classes run several products in one parallel region. They are cheap to construct, and take
// the operands' type from their microkernel, which is usually MicrokernelFor(dtype).
#pragma once

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "absl/types/span.h"
#include "autograd/base/types.h"
#include "runtime/cpu/math/gemm_plan.h"
#include "runtime/cpu/math/matrix.h"
#include "runtime/cpu/math/microkernel.h"
#include "runtime/cpu/math/sizes.h"
#include "runtime/cpu/math/thread_pool.h"

namespace weft::runtime {

// What is added to a product: nothing, a matrix [batch, m, n], or a row [n].
struct GemmAddend {
  const void* data = nullptr;
  DType dtype = DType::kF32;
  bool is_row = false;
};

// One product, or several that share their first operand, such as q, k and v.
class Gemm {
 public:
  // c = op(a) * op(b) + addend; with k = 0, the addend or zeros. c may be a matrix addend.
  struct Arrays {
    const void* b = nullptr;
    GemmAddend addend;
    void* c = nullptr;
  };

  // The shapes may differ in n, transpose_b and narrow_b alone.
  Gemm(const Microkernel& kernel, absl::Span<const GemmShape> shapes, DType result_dtype,
       int threads);

  int64_t workspace_bytes() const { return plan_.workspace_bytes(); }

  // `products` has an entry for each shape.
  void Run(ThreadPool& pool, const void* a, absl::Span<const Arrays> products,
           void* workspace) const;

 private:
  GemmPlan plan_;
  DType result_dtype_;
};

// Products with results of one shape, such as gate and up. They are not stored: an epilogue gets
// each block of them while it is in the cache.
class GemmWithEpilogue {
 public:
  struct Operands {
    const void* a = nullptr;
    const void* b = nullptr;
  };

  // `rows` counts over batch * m. sums[i] is that block of product i, which the epilogue may
  // overwrite. Its rows are aligned to 64 bytes and padded to a multiple of 16 floats. `columns`
  // starts at a multiple of 64, and ends at one or at n. An epilogue must run no other product.
  using Epilogue =
      absl::FunctionRef<void(int worker, Range rows, Range columns, absl::Span<const Matrix> sums)>;

  // The shapes must agree in batch, m and n.
  GemmWithEpilogue(const Microkernel& kernel, absl::Span<const GemmShape> shapes, int threads);

  int64_t workspace_bytes() const { return plan_.workspace_bytes(); }

  // The largest block that an epilogue gets.
  int64_t block_rows() const { return plan_.block_rows(); }
  int64_t block_columns() const { return plan_.block_columns(); }

  // `touched` are the arrays [batch * m, n] that the epilogue reads or writes. Naming them is
  // optional: their blocks are then prefetched during the multiplication.
  void Run(ThreadPool& pool, absl::Span<const Operands> products,
           absl::Span<const ConstAnyMatrix> touched, Epilogue epilogue, void* workspace) const;

 private:
  GemmPlan plan_;
};

}  // namespace weft::runtime
