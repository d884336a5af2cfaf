// Matrix products.
#pragma once

#include <cstdint>

#include "runtime/cpu/math/thread_pool.h"

namespace weft::runtime {

// c is [batch, m, n]. a is [batch, m, k], or [batch, k, m] if transposed. b is [batch, k, n], or
// [batch, n, k] if transposed.
struct GemmShape {
  int64_t batch = 1;
  int64_t m = 0;
  int64_t n = 0;
  int64_t k = 0;
  bool transpose_a = false;
  bool transpose_b = false;
};

// What is added to a product. The default is nothing.
struct GemmAddend {
  static GemmAddend Matrix(const float* data) { return {.data = data}; }  // [batch, m, n]
  static GemmAddend Row(const float* data) { return {.data = data, .is_row = true}; }  // [n]

  const float* data = nullptr;
  bool is_row = false;
};

// Only tests and benchmarks need to name an engine. oneDNN allocates its own packing buffers.
enum class GemmEngine : uint8_t { kFastest, kHighway, kOneDnn };

// Enough for any engine.
int64_t GemmWorkspaceBytes(const GemmShape& shape, int threads);

// c = op(a) * op(b) + addend; with k = 0, the addend or zeros. c may be a matrix addend.
void Gemm(ThreadPool& pool, const GemmShape& shape, const float* a, const float* b,
          GemmAddend addend, float* c, void* workspace, GemmEngine engine = GemmEngine::kFastest);

}  // namespace weft::runtime
