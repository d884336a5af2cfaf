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

// Reads the row once: whenever a thread's shift grows, it rescales what it has summed. Unless
// `copy` is null it gets the row too, and must be aligned like it.
template <typename T>
__device__ __forceinline__ ExpSum SumOfExponentials(const T* row, int64_t classes,
                                                    T* copy = nullptr) {
  float shift = -FLT_MAX;
  float sum = 0;
  ForEachTile<kDepth>(row, classes, Share(), [&](auto tile, int64_t at, int64_t count) {
    tile.Load(row + at, count, -INFINITY);
    if (copy != nullptr) tile.Store(copy + at, count);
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
    const T* in = logits + (row * shape.pitch);
    const ExpSum total = SumOfExponentials(in, shape.classes);
    const float scale = isinf(total.sum) ? NAN : 1 / total.sum;
    ForEachTile<kDepth>(in, shape.classes, Share(), [&](auto tile, int64_t at, int64_t count) {
      tile.Load(in + at, count);
      tile.ForEach([&](int i) { tile[i] = FastExp(tile[i] - total.shift) * scale; });
      tile.Store(probabilities + (row * shape.pitch) + at, count);
    });
  }
}

template <typename T>
__global__ void __launch_bounds__(kMaxThreads, kResidentBlocks)
    SoftmaxStatsKernel(LogitsShape shape, const T* __restrict__ logits, const int32_t* targets,
                       float* lse, float* picked) {
  for (int64_t row = blockIdx.x; row < shape.rows; row += gridDim.x) {
    const T* in = logits + (row * shape.pitch);
    const int64_t column = ColumnOf(targets[row], shape);
    const ExpSum total = SumOfExponentials(in, shape.classes);
    if (threadIdx.x != 0) continue;
    lse[row] = total.shift + logf(total.sum);
    picked[row] = column < 0 ? 0 : ToFloat(in[column]);
  }
}

// `in` and `out` are aligned alike.
template <typename T>
__device__ __forceinline__ void WriteRowGradient(const T* in, int64_t classes, int64_t column,
                                                 float lse, float d_lse, float d_picked, T* out) {
  // A row that is minus infinity throughout has no probabilities.
  const bool empty = lse == -INFINITY;
  const float shift = empty ? INFINITY : lse;
  const float scale = empty ? 0 : d_lse;
  ForEachTile<kDepth>(in, classes, Share(), [&](auto tile, int64_t at, int64_t count) {
    tile.Load(in + at, count);
    tile.ForEach([&](int i) { tile[i] = FastExp(tile[i] - shift) * scale; });
    if (column >= at && column < at + tile.Span()) {
      const int target = column - at;
      tile.ForEach([&](int i) { tile[i] += tile.Offset(i) == target ? d_picked : 0; });
    }
    tile.Store(out + at, count);
  });
}

template <typename T>
__global__ void __launch_bounds__(kMaxThreads, kResidentBlocks)
    SoftmaxStatsGradKernel(LogitsShape shape, const T* logits, const int32_t* targets,
                           const float* lse, const float* d_lse, const float* d_picked,
                           T* d_logits) {
  for (int64_t row = blockIdx.x; row < shape.rows; row += gridDim.x) {
    WriteRowGradient(logits + (row * shape.pitch), shape.classes, ColumnOf(targets[row], shape),
                     lse[row], d_lse[row], d_picked[row], d_logits + (row * shape.pitch));
  }
}

// A row in shared memory leaves room for only one or two blocks on a multiprocessor, so they are
// larger.
constexpr int kMaxHoldingThreads = 512;

template <typename T, bool kHoldsRow>
__global__ void __launch_bounds__(kMaxHoldingThreads, 2)
    SoftmaxStatsAndGradKernel(LogitsShape shape, const T* logits, const int32_t* targets,
                              const float* d_lse, const float* d_picked, T* d_logits, float* lse,
                              float* picked) {
  for (int64_t row = blockIdx.x; row < shape.rows; row += gridDim.x) {
    const T* in = logits + (row * shape.pitch);
    const int64_t column = ColumnOf(targets[row], shape);
    // Read the target's logit before the sum's barriers. After them, the gradient may overwrite the
    // row.
    if (threadIdx.x == 0) picked[row] = column < 0 ? 0 : ToFloat(in[column]);
    T* held = nullptr;
    if constexpr (kHoldsRow)
      held = DynamicShared<T>() + (reinterpret_cast<uintptr_t>(in) % 16 / sizeof(T));
    const ExpSum total = SumOfExponentials(in, shape.classes, held);
    const float row_lse = total.shift + logf(total.sum);
    if (threadIdx.x == 0) lse[row] = row_lse;
    WriteRowGradient<T>(kHoldsRow ? held : in, shape.classes, column, row_lse, d_lse[row],
                        d_picked[row], d_logits + (row * shape.pitch));
    if constexpr (kHoldsRow) __syncthreads();  // The next row takes the same memory.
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

cudaError_t LaunchSoftmaxStatsAndGrad(cudaStream_t stream, const LogitsShape& shape, bool holds_row,
                                      const void* logits, const int32_t* targets,
                                      const float* d_lse, const float* d_picked, void* d_logits,
                                      float* lse, float* picked) {
  return WithFloatType(shape.element, [&]<typename T>() {
    const LaunchShape by_row = {
        GridOfRows(shape.rows),
        dim3(Tile<kPackSize<T>, kDepth>::ThreadsFor(shape.classes, kMaxHoldingThreads)),
        holds_row ? (shape.classes + kPackSize<T>)*sizeof(T) : 0};
    return Launch(
        holds_row ? &SoftmaxStatsAndGradKernel<T, true> : &SoftmaxStatsAndGradKernel<T, false>,
        by_row, stream, shape, static_cast<const T*>(logits), targets, d_lse, d_picked,
        static_cast<T*>(d_logits), lse, picked);
  });
}

}  // namespace weft::runtime::cuda
