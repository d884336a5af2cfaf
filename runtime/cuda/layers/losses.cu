#include <cfloat>
#include <cmath>

#include "runtime/cuda/layers/losses.h"
#include "runtime/cuda/layers/tile.cuh"

namespace weft::runtime::cuda {
namespace {

// A chunk of the loss has only about four rows for each multiprocessor, so each thread loads
// several packs at once.
constexpr int kMaxThreads = 256;
constexpr int kDepth = 4;

template <typename T>
LaunchShape BlockPerRow(const LogitsShape& shape) {
  return {GridOfRows(shape.rows),
          dim3(Tile<kPackSize<T>, kDepth>::ThreadsFor(shape.classes, kMaxThreads))};
}

// The sum of exp(x - shift) over a row. The shift is the largest element, but always finite, so
// that infinite logits never meet infinity minus infinity.
struct ExpSum {
  float shift;
  float sum;
};

// Reads the row once: whenever a thread's shift grows, it rescales what it has summed.
template <typename T>
__device__ __forceinline__ ExpSum SumOfExponentials(const T* row, int64_t classes) {
  float shift = -FLT_MAX;
  float sum = 0;
  ForEachTile<kDepth>(row, classes, Share(), [&](auto tile, int64_t at, int64_t count) {
    tile.Load(row + at, count, -INFINITY);
    float largest = shift;
    tile.ForEach([&](int i) { largest = fmaxf(largest, tile[i]); });
    largest = fminf(largest, FLT_MAX);
    float tile_sum = 0;
    tile.ForEach([&](int i) { tile_sum += FastExp(tile[i] - largest); });
    sum = fmaf(sum, FastExp(shift - largest), tile_sum);
    shift = largest;
  });
  const float row_shift = BlockMax(shift);
  return {row_shift, BlockSum(sum * FastExp(shift - row_shift))};
}

// The column of `target`, or -1.
__device__ __forceinline__ int64_t ColumnOf(int32_t target, const LogitsShape& shape) {
  const int64_t column = target - shape.first_class;
  return column >= 0 && column < shape.classes ? column : -1;
}

template <typename T>
__global__ void __launch_bounds__(kMaxThreads, kResidentBlocks)
    SoftmaxKernel(LogitsShape shape, const T* logits, T* probabilities) {
  for (int64_t row = blockIdx.x; row < shape.rows; row += gridDim.x) {
    const T* in = logits + (row * shape.classes);
    const ExpSum total = SumOfExponentials(in, shape.classes);
    const float scale = isinf(total.sum) ? NAN : 1 / total.sum;
    ForEachTile<kDepth>(in, shape.classes, Share(), [&](auto tile, int64_t at, int64_t count) {
      tile.Load(in + at, count);
      tile.ForEach([&](int i) { tile[i] = FastExp(tile[i] - total.shift) * scale; });
      tile.Store(probabilities + (row * shape.classes) + at, count);
    });
  }
}

template <typename T>
__global__ void __launch_bounds__(kMaxThreads, kResidentBlocks)
    SoftmaxStatsKernel(LogitsShape shape, const T* __restrict__ logits, const int32_t* targets,
                       float* lse, float* picked) {
  for (int64_t row = blockIdx.x; row < shape.rows; row += gridDim.x) {
    const T* in = logits + (row * shape.classes);
    const int64_t column = ColumnOf(targets[row], shape);
    const ExpSum total = SumOfExponentials(in, shape.classes);
    if (threadIdx.x != 0) continue;
    lse[row] = total.shift + logf(total.sum);
    picked[row] = column < 0 ? 0 : ToFloat(in[column]);
  }
}

template <typename T>
__global__ void __launch_bounds__(kMaxThreads, kResidentBlocks)
    SoftmaxStatsGradKernel(LogitsShape shape, const T* logits, const int32_t* targets,
                           const float* lse, const float* d_lse, const float* d_picked,
                           T* d_logits) {
  for (int64_t row = blockIdx.x; row < shape.rows; row += gridDim.x) {
    const T* in = logits + (row * shape.classes);
    // A row that is minus infinity throughout has no probabilities.
    const bool empty = lse[row] == -INFINITY;
    const float shift = empty ? INFINITY : lse[row];
    const float scale = empty ? 0 : d_lse[row];
    const int64_t column = ColumnOf(targets[row], shape);
    ForEachTile<kDepth>(in, shape.classes, Share(), [&](auto tile, int64_t at, int64_t count) {
      tile.Load(in + at, count);
      tile.ForEach([&](int i) { tile[i] = FastExp(tile[i] - shift) * scale; });
      if (column >= at && column < at + tile.Span()) {
        const int target = column - at;
        const float extra = d_picked[row];
        tile.ForEach([&](int i) { tile[i] += tile.Offset(i) == target ? extra : 0; });
      }
      tile.Store(d_logits + (row * shape.classes) + at, count);
    });
  }
}

}  // namespace

cudaError_t LaunchSoftmax(cudaStream_t stream, const LogitsShape& shape, const void* logits,
                          void* probabilities) {
  return WithFloatType(shape.element, [&]<typename T>() {
    return Launch(SoftmaxKernel<T>, BlockPerRow<T>(shape), stream, shape,
                  static_cast<const T*>(logits), static_cast<T*>(probabilities));
  });
}

cudaError_t LaunchSoftmaxStats(cudaStream_t stream, const LogitsShape& shape, const void* logits,
                               const int32_t* targets, float* lse, float* picked) {
  return WithFloatType(shape.element, [&]<typename T>() {
    return Launch(SoftmaxStatsKernel<T>, BlockPerRow<T>(shape), stream, shape,
                  static_cast<const T*>(logits), targets, lse, picked);
  });
}

cudaError_t LaunchSoftmaxStatsGrad(cudaStream_t stream, const LogitsShape& shape,
                                   const void* logits, const int32_t* targets, const float* lse,
                                   const float* d_lse, const float* d_picked, void* d_logits) {
  return WithFloatType(shape.element, [&]<typename T>() {
    return Launch(SoftmaxStatsGradKernel<T>, BlockPerRow<T>(shape), stream, shape,
                  static_cast<const T*>(logits), targets, lse, d_lse, d_picked,
                  static_cast<T*>(d_logits));
  });
}

}  // namespace weft::runtime::cuda
