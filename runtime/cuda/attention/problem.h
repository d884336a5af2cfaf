// What every attention kernel is given. autograd/ops/attention.h defines what it computes.
#pragma once

#include <compare>
#include <cstdint>

#include "runtime/cuda/device/types.h"

namespace weft::runtime::cuda {

enum class Direction : uint8_t { kForward, kBackward };

// The strides of a tensor's vectors, in elements. They let q, k and v be views of one tensor. A
// *vector* is one head of one token, and its head_dim elements are its *lanes*. Lanes are
// contiguous, and so are the vectors of one group of queries. All of a token's vectors lie within
// the token's stride.
struct VectorStrides {
  auto operator<=>(const VectorStrides&) const = default;

  int64_t batch, token, key_head;
};

// The same for an array with a float for each score. Its keys are contiguous.
struct ScoreStrides {
  auto operator<=>(const ScoreStrides&) const = default;

  int64_t batch, key_head, group, query;
};

// q, out and their gradients: [batch, queries, key_heads, group, head_dim].
// k, v and their gradients:   [batch, keys, key_heads, head_dim].
// lse and row_bits:           [batch, queries, key_heads, group], dense.
struct AttentionProblem {
  auto operator<=>(const AttentionProblem&) const = default;

  int64_t rows() const { return batch * queries * key_heads * group; }
  // This problem with the strides of dense tensors. Those of the bias are unchanged.
  AttentionProblem Dense() const {
    AttentionProblem p = *this;
    const int64_t lanes = group * head_dim;
    p.q = p.dq = p.out = {queries * key_heads * lanes, key_heads * lanes, lanes};
    p.k = p.dk = p.v = p.dv = {keys * key_heads * head_dim, key_heads * head_dim, head_dim};
    p.d_scores = {key_heads * group * queries * keys, group * queries * keys, queries * keys, keys};
    return p;
  }

  Element element;
  int64_t batch, queries, keys, key_heads, group, head_dim;
  float scale;
  float dropout_rate = 0;
  float soft_cap = 0;  // 0 for none.
  int window = 0;      // 0 for none.
  bool causal = true;
  bool biased = false;
  VectorStrides q, k, v, dq, dk, dv;
  VectorStrides out;  // And d_out.
  ScoreStrides bias;  // 0 along an axis that shares one bias.
  ScoreStrides d_scores;
};

// No result may share memory with an operand.
struct AttentionTensors {
  const void* q;
  const void* k;
  const void* v;
  const int32_t* positions;
  // Each of these three may be null.
  const int32_t* first_keys;
  const int32_t* last_keys;
  const int32_t* key_positions;
  const int32_t* row_bits;  // Read only if there is dropout.
  const float* bias;        // Read only if `biased`.
  // The forward pass writes these, and the backward pass reads them.
  void* out;
  float* lse;
  // Only for the backward pass. It computes the three gradients unless dq is null.
  const void* d_out;
  void* dq;
  void* dk;
  void* dv;
  // If this is not null, and `biased`, it also writes the gradient of each score that is visible.
  float* d_scores;
};

}  // namespace weft::runtime::cuda
