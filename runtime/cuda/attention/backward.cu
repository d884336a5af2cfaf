// Attention's backward pass is two kernels: one computes dq, and the other dk and dv. Both
// recompute the scores, so that each sum is made by one thread in a fixed order, without atomics.
#include "runtime/cuda/attention/tiled.h"
#include "runtime/cuda/attention/tiles.h"

namespace weft::runtime::cuda {
namespace tiles {
namespace {

constexpr int kWarps = kThreads / kWarpSize;

// out · d_out, which is the mean of a row's probability gradients under its probabilities.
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

// The gradient of one row of the softmax.
class RowGradient {
 public:
  __device__ RowGradient(const AttentionProblem& p, const AttentionTensors& x, const float* means,
                         const Place& place, int row)
      : mask_(MaskOf(p, x, place, row)),
        bits_(RowBits(p, x, place, row)),
        lse_(row < place.rows.count ? x.lse[place.rows.Index(row)] : 0),
        mean_(row < place.rows.count ? means[place.rows.Index(row)] : 0) {}

  // Turns q · k into the weight that v had, and d_out · v into the gradient of q · k.
  __device__ void Apply(const AttentionProblem& p, int key, float& score, float& gradient) const {
    const float probability = mask_.Sees(key) ? expf(score * p.scale - lse_) : 0;
    const float kept = DropoutFactor(p.dropout_rate, bits_, key);
    score = probability * kept;
    gradient = probability * (gradient * kept - mean_) * p.scale;
  }

 private:
  RowMask mask_;
  uint32_t bits_;
  float lse_;
  float mean_;
};

template <int kSlices>
__global__ void __launch_bounds__(kThreads, 1)
    QueryGradients(AttentionProblem p, AttentionTensors x, const float* means) {
  __shared__ SharedTiles shared;
  const Place place(p);
  const int first_row = (place.tiles - 1 - place.tile) * kTile;
  Patch dq[kSlices] = {};
  for (int first_key = 0; first_key < place.keys.count; first_key += kTile) {
    if (!AnyVisible(p, x, place, first_row, first_key)) continue;
    const Vectors k = {x.k, place.keys, first_key};
    Patch scores = {};
    Patch gradients = {};
    AddDots(p, {x.q, place.rows, first_row}, k, shared, scores);
    AddDots(p, {x.d_out, place.rows, first_row}, {x.v, place.keys, first_key}, shared, gradients);
#pragma unroll
    for (int i = 0; i < kPatch; ++i) {
      const RowGradient row(p, x, means, place, first_row + Own(i));
#pragma unroll
      for (int j = 0; j < kPatch; ++j) {
        row.Apply(p, first_key + Other(j), scores[i][j], gradients[i][j]);
      }
    }
    AddWeighted(p, gradients, k, shared, dq);
  }
  StoreSums(p, dq, place.rows, first_row, x.dq);
}

template <int kSlices>
__global__ void __launch_bounds__(kThreads, 1)
    KeyGradients(AttentionProblem p, AttentionTensors x, const float* means) {
  __shared__ SharedTiles shared;
  const Place place(p);
  const int first_key = place.tile * kTile;
  Patch dk[kSlices] = {};
  Patch dv[kSlices] = {};
  for (int first_row = 0; first_row < place.rows.count; first_row += kTile) {
    if (!AnyVisible(p, x, place, first_row, first_key)) continue;
    const Vectors q = {x.q, place.rows, first_row};
    const Vectors d_out = {x.d_out, place.rows, first_row};
    Patch scores = {};
    Patch gradients = {};
    AddDots(p, {x.k, place.keys, first_key}, q, shared, scores);
    AddDots(p, {x.v, place.keys, first_key}, d_out, shared, gradients);
#pragma unroll
    for (int j = 0; j < kPatch; ++j) {
      const RowGradient row(p, x, means, place, first_row + Other(j));
#pragma unroll
      for (int i = 0; i < kPatch; ++i) {
        row.Apply(p, first_key + Own(i), scores[i][j], gradients[i][j]);
      }
    }
    AddWeighted(p, scores, d_out, shared, dv);
    AddWeighted(p, gradients, q, shared, dk);
  }
  StoreSums(p, dk, place.keys, first_key, x.dk);
  StoreSums(p, dv, place.keys, first_key, x.dv);
}

cudaError_t LaunchAll(cudaStream_t stream, const AttentionProblem& p, const AttentionTensors& x,
                      float* means) {
  cudaError_t error = Launch(
      p.element == Element::kF32 ? MeanGradients<float> : MeanGradients<BFloat16>,
      {dim3(BlocksFor(p.rows(), kWarps)), dim3(kThreads)}, stream, p.rows(), p.head_dim, x, means);
  if (error != cudaSuccess) return error;
  error =
      LaunchOnTiles(QueryGradients<1>, QueryGradients<2>, p.queries * p.group, stream, p, x, means);
  if (error != cudaSuccess) return error;
  return LaunchOnTiles(KeyGradients<1>, KeyGradients<2>, p.keys, stream, p, x, means);
}

}  // namespace
}  // namespace tiles

cudaError_t LaunchAttentionGrad(cudaStream_t stream, const AttentionProblem& problem,
                                const AttentionTensors& tensors, float* scratch) {
  return tiles::LaunchAll(stream, problem, tensors, scratch);
}

}  // namespace weft::runtime::cuda
