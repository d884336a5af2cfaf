// Weft's own attention, in tiles: any head size and mask, linear memory, and the same bits in every
// run. It computes what runtime/cpu/math/attention.h describes.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

#include "runtime/cuda/device/types.h"

namespace weft::runtime::cuda {

// q, out and their gradients: [batch, queries, key_heads, group, head_dim].
// k, v and their gradients:   [batch, keys, key_heads, head_dim].
// lse and row_bits:           [batch, queries, key_heads, group].
struct AttentionProblem {
  int64_t rows() const { return batch * queries * key_heads * group; }
  int64_t query_elements() const { return rows() * head_dim; }
  int64_t key_elements() const { return batch * keys * key_heads * head_dim; }

  Element element;
  int64_t batch, queries, keys, key_heads, group, head_dim;
  float scale;
  float dropout_rate = 0;
};

// All aligned to 16 bytes. No result may share memory with an operand.
struct AttentionTensors {
  const void* q;
  const void* k;
  const void* v;
  const int32_t* positions;
  const int32_t* first_keys;  // Null means 0.
  const int32_t* row_bits;    // Read only if there is dropout.
  // The forward pass writes these, and the backward pass reads them.
  void* out;
  float* lse;
  // Only for the backward pass.
  const void* d_out;
  void* dq;
  void* dk;
  void* dv;
};

cudaError_t LaunchAttention(cudaStream_t stream, const AttentionProblem& problem,
                            const AttentionTensors& tensors);

// `scratch` has a float for each row.
cudaError_t LaunchAttentionGrad(cudaStream_t stream, const AttentionProblem& problem,
                                const AttentionTensors& tensors, float* scratch);

// [batch, rows, columns] to [batch, columns, rows], between our lse and cuDNN's.
cudaError_t LaunchTransposeStatistics(cudaStream_t stream, int64_t batch, int64_t rows,
                                      int64_t columns, const float* from, float* to);

}  // namespace weft::runtime::cuda
