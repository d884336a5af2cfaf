// Lookups in a table that may be one shard of a larger one.
#pragma once

#include <cstdint>

#include "runtime/cpu/math/thread_pool.h"

namespace weft::runtime {

// The table is [table_rows, width] and holds the rows from first_row on. There are `count` ids.
struct EmbeddingShape {
  int64_t count = 0;
  int64_t table_rows = 0;
  int64_t width = 0;
  int64_t first_row = 0;
};

// y [count, width] = table[id - first_row], or zeros for an id outside the table.
void Embedding(ThreadPool& pool, const EmbeddingShape& shape, const float* table,
               const int32_t* ids, float* y);

// d_table = addend (zeros if null) with each row of dy added to the row of its id, in the order of
// the ids. d_table may be addend, and then only the rows that are named are touched.
void EmbeddingGrad(ThreadPool& pool, const EmbeddingShape& shape, const float* dy,
                   const int32_t* ids, const float* addend, float* d_table);

}  // namespace weft::runtime
