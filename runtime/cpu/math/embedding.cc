#include "runtime/cpu/math/embedding.h"

#include <algorithm>
#include <cstdint>

#include "runtime/cpu/math/sizes.h"
#include "runtime/cpu/math/thread_pool.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/cpu/math/embedding.cc"
#include "hwy/foreach_target.h"  // Must precede the other Highway headers.
#include "hwy/highway.h"
#include "runtime/cpu/math/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace weft::runtime::HWY_NAMESPACE {
namespace {

// Each thread owns some rows of the table and reads all the ids, so no two add to the same row.
void EmbeddingGradRows(Range rows, const EmbeddingShape& shape, const float* dy, const int32_t* ids,
                       const float* addend, float* d_table) {
  const int64_t width = shape.width;
  if (addend == nullptr) {
    std::fill_n(d_table + (rows.begin * width), rows.size() * width, 0.0F);
  } else if (addend != d_table) {
    std::copy_n(addend + (rows.begin * width), rows.size() * width, d_table + (rows.begin * width));
  }
  for (int64_t i = 0; i < shape.count; ++i) {
    const int64_t row = ids[i] - shape.first_row;
    if (row < rows.begin || row >= rows.end) continue;
    float* sum = d_table + (row * width);
    ForEachChunk(0, width, [&](auto chunk) WEFT_SIMD {
      chunk.Store(hn::Add(chunk.Load(sum), chunk.Load(dy + (i * width))), sum);
    });
  }
}

}  // namespace
}  // namespace weft::runtime::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace weft::runtime {

HWY_EXPORT(EmbeddingGradRows);

void Embedding(ThreadPool& pool, const EmbeddingShape& shape, const float* table,
               const int32_t* ids, float* y) {
  const int64_t width = shape.width;
  pool.ParallelFor(shape.count, RowGrain(width), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const int64_t row = ids[i] - shape.first_row;
      if (row >= 0 && row < shape.table_rows) {
        std::copy_n(table + (row * width), width, y + (i * width));
      } else {
        std::fill_n(y + (i * width), width, 0.0F);
      }
    }
  });
}

void EmbeddingGrad(ThreadPool& pool, const EmbeddingShape& shape, const float* dy,
                   const int32_t* ids, const float* addend, float* d_table) {
  pool.ParallelFor(shape.table_rows, RowGrain(shape.width), [&](int64_t begin, int64_t end) {
    HWY_DYNAMIC_DISPATCH(EmbeddingGradRows)({begin, end}, shape, dy, ids, addend, d_table);
  });
}

}  // namespace weft::runtime
#endif
