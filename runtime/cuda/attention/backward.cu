// Attention's backward pass is two kernels: one computes dq, and the other dk and dv. Both
// recompute the scores, so that each sum is made by one thread in a fixed order, without atomics.
#include "runtime/cuda/attention/tiled.h"
#include "runtime/cuda/attention/tiles.h"

namespace weft::runtime::cuda {
namespace tiles {
namespace {

constexpr int kWarps = kThreads / kWarpSize;

// Computes Row::mean for each row, which is out · d_out.
template <typename T>
__global__ void __launch_bounds__(kThreads)
    MeanGradients(int64_t rows, int64_t head_dim, AttentionTensors x, float* means) {
  const int64_t step = int64_t{gridDim.x} * kWarps;
  for (int64_t row = int64_t{blockIdx.x} * kWarps + threadIdx.x / kWarpSize; row < rows;
       row += step) {
    const T* out = static_cast<const T*>(x.out) + row * head_dim;
    const T* d_out = static_cast<const T*>(x.d_out) + row * head_dim;
    float sum = 0;
    for (int lane = threadIdx.x % kWarpSize; lane < head_dim; lane += kWarpSize) {
      sum += ToFloat(out[lane]) * ToFloat(d_out[lane]);
    }
    sum = WarpSum(sum);
    if (threadIdx.x % kWarpSize == 0) means[row] = sum;
  }
}

__device__ __forceinline__ Row BackwardRow(const AttentionProblem& p, const AttentionTensors& x,
                                           const float* means, const Place& place, int index) {
  Row row = RowOf(p, x, place, index);
  const Head statistics = place.Statistics(p);
  if (index < statistics.count) {
    row.lse = FiniteOrZero(x.lse[statistics.Offset(index)]);
    row.mean = means[statistics.Offset(index)];
  }
  return row;
}

template <int kSlices>
__global__ void __launch_bounds__(kThreads, 1)
    QueryGradients(AttentionProblem p, AttentionTensors x, const float* means) {
  __shared__ SharedTiles shared;
  const Place place(p);
  const Scoring scoring(p, x, place);
  const int first_row = (place.tiles - 1 - place.tile) * kTile;
  Patch dq[kSlices] = {};
  for (int first_key = 0; first_key < p.keys; first_key += kTile) {
    if (!AnyVisible(p, x, place, first_row, PositionsOfTile(p, x, first_key))) continue;
    const Vectors k = {x.k, place.Keys(p, p.k), first_key};
    const Vectors v = {x.v, place.Keys(p, p.v), first_key};
    Patch scores = {};
    Patch gradients = {};
    AddDots(p, {x.q, place.Rows(p, p.q), first_row}, k, shared, scores);
    AddDots(p, {x.d_out, place.Rows(p, p.out), first_row}, v, shared, gradients);
#pragma unroll
    for (int i = 0; i < kPatch; ++i) {
      const Row row = BackwardRow(p, x, means, place, first_row + Own(i));
#pragma unroll
      for (int j = 0; j < kPatch; ++j) {
        const int key = first_key + Other(j);
        scoring.Differentiate({row, first_row + Own(i), key, PositionOfKey(p, x, key)},
                              /*reports=*/blockIdx.y == 0, scores[i][j], gradients[i][j]);
      }
    }
    AddWeighted(p, gradients, k, shared, dq);
  }
  if (x.dq != nullptr) StoreSums(p, dq, p.scale, place.Rows(p, p.dq), first_row, x.dq);
}

template <int kSlices>
__global__ void __launch_bounds__(kThreads, 1)
    KeyGradients(AttentionProblem p, AttentionTensors x, const float* means) {
  __shared__ SharedTiles shared;
  const Place place(p);
  const Scoring scoring(p, x, place);
  const int first_key = place.tile * kTile;
  const Interval positions = PositionsOfTile(p, x, first_key);
  Patch dk[kSlices] = {};
  Patch dv[kSlices] = {};
  for (int first_row = 0; first_row < p.queries * p.group; first_row += kTile) {
    if (!AnyVisible(p, x, place, first_row, positions)) continue;
    const Vectors q = {x.q, place.Rows(p, p.q), first_row};
    const Vectors d_out = {x.d_out, place.Rows(p, p.out), first_row};
    Patch scores = {};
    Patch gradients = {};
    AddDots(p, {x.k, place.Keys(p, p.k), first_key}, q, shared, scores);
    AddDots(p, {x.v, place.Keys(p, p.v), first_key}, d_out, shared, gradients);
#pragma unroll
    for (int j = 0; j < kPatch; ++j) {
      const Row row = BackwardRow(p, x, means, place, first_row + Other(j));
#pragma unroll
      for (int i = 0; i < kPatch; ++i) {
        const int key = first_key + Own(i);
        scoring.Differentiate({row, first_row + Other(j), key, PositionOfKey(p, x, key)},
                              /*reports=*/false, scores[i][j], gradients[i][j]);
      }
    }
    AddWeighted(p, scores, d_out, shared, dv);
    AddWeighted(p, gradients, q, shared, dk);
  }
  StoreSums(p, dk, p.scale, place.Keys(p, p.dk), first_key, x.dk);
  StoreSums(p, dv, 1, place.Keys(p, p.dv), first_key, x.dv);
}

cudaError_t LaunchAll(cudaStream_t stream, const AttentionProblem& p, const AttentionTensors& x,
                      float* means) {
  cudaError_t error = Launch(
      p.element == Element::kF32 ? MeanGradients<float> : MeanGradients<BFloat16>,
      {dim3(BlocksFor(p.rows(), kWarps)), dim3(kThreads)}, stream, p.rows(), p.head_dim, x, means);
  if (error != cudaSuccess) return error;
  error =
      LaunchOnTiles(QueryGradients<1>, QueryGradients<2>, p.queries * p.group, stream, p, x, means);
  if (error != cudaSuccess || x.dq == nullptr) return error;
  return LaunchOnTiles(KeyGradients<1>, KeyGradients<2>, p.keys, stream, p, x, means);
}

}  // namespace
}  // namespace tiles

cudaError_t LaunchAttentionGrad(cudaStream_t stream, const AttentionProblem& problem,
                                const AttentionTensors& tensors, float* scratch) {
  return tiles::LaunchAll(stream, problem, tensors, scratch);
}

}  // namespace weft::runtime::cuda
