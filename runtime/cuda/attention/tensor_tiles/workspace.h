// What the kernels keep in their workspace: a summary of the mask, and the backward pass's rows.
#pragma once

#include "runtime/cuda/attention/scores.cuh"

namespace weft::runtime::cuda::tensor_tiles {

// The mask is summarised for each strip of this many rows or keys. Every tile is whole strips.
inline constexpr int kStrip = 16;
// Lists of rows and keys are padded to a multiple of this, which every tile divides.
inline constexpr int kLargestTile = 128;

struct RowSpan {
  __device__ static RowSpan None() { return {Interval::None(), Interval::All()}; }
  __device__ RowSpan Merged(const RowSpan& other) const {
    return {seen_by_some.Hull(other.seen_by_some), seen_by_all.Intersection(other.seen_by_all)};
  }

  Interval seen_by_some;
  Interval seen_by_all;
};

struct KeySpan {
  __device__ static KeySpan None() { return {Interval::None(), Interval::None()}; }
  __device__ KeySpan Merged(const KeySpan& other) const {
    return {real.Hull(other.real), padded.Hull(other.padded)};
  }

  Interval real;
  Interval padded;  // Also covers the padding past the last key.
};

struct Workspace {
  int padded_rows;  // Of one head.
  int padded_keys;
  bool packs_aligned;  // Whether every vector is whole packs, each at a multiple of 16 bytes.
  RowSpan* row_spans;  // [batch, padded_rows / kStrip]
  KeySpan* key_spans;  // [padded_keys / kStrip]
  int* key_positions;  // [padded_keys]
  Row* rows;           // [batch, key_heads, padded_rows]. QueryGradients writes them.
};

// Launch these after SummarizeMask, which fills in all of the workspace but `rows`.
cudaError_t LaunchForward(cudaStream_t stream, const AttentionProblem& p, const AttentionTensors& x,
                          const Workspace& w);
cudaError_t LaunchBackward(cudaStream_t stream, const AttentionProblem& p,
                           const AttentionTensors& x, const Workspace& w);

}  // namespace weft::runtime::cuda::tensor_tiles
