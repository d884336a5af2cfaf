// Table lookup and its gradient. An id whose row this rank does not hold contributes zeros.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

#include "runtime/cuda/device/types.h"

namespace weft::runtime::cuda {

struct EmbeddingShape {
  Element element;  // Of the looked-up rows.
  int64_t tokens;
  int64_t table_rows;
  int64_t width;
  int64_t first_row;
};

cudaError_t LaunchEmbedding(cudaStream_t stream, const EmbeddingShape& shape, const void* table,
                            const int32_t* ids, void* y);

// Where the gradient keeps what, in bytes from the start of its workspace.
struct EmbeddingGradWorkspace {
  static constexpr int kChunkTokens = 128;

  explicit EmbeddingGradWorkspace(const EmbeddingShape& shape)
      : keys((shape.tokens / kChunkTokens * shape.width * 4 + 15) / 16 * 16),
        row_starts(keys + (2 * shape.tokens * 8)),
        bytes(row_starts + ((shape.table_rows + 1) * 8)) {}

  int64_t chunk_sums = 0;
  int64_t keys;
  int64_t row_starts;
  int64_t bytes;
};

// Adds each row's tokens in an order that depends on the ids alone. `addend` may be null or
// `d_table`. Both are float32 if `wide`.
cudaError_t LaunchEmbeddingGrad(cudaStream_t stream, const EmbeddingShape& shape, const void* dy,
                                const int32_t* ids, bool wide, const void* addend, void* d_table,
                                void* workspace);

}  // namespace weft::runtime::cuda
