#include <cmath>

#include "runtime/cuda/choice/grids.h"
#include "runtime/cuda/layers/tile.cuh"
#include "runtime/cuda/layers/updates.h"

namespace weft::runtime::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kSumDepth = 4;

// Passed by value, so that a launch needs no table in device memory.
template <typename Tensor, int kCapacity>
struct TensorBatch {
  // Takes tensors from the front of `rest` while there is room. `blocks_for` gets a size.
  template <typename Blocks>
  static TensorBatch Take(std::span<const Tensor>& rest, Blocks blocks_for) {
    static_assert(sizeof(TensorBatch) < 32'000,
                  "Since CUDA 12.1, parameters may take 32,764 bytes");
    TensorBatch batch = {};
    for (; !rest.empty() && batch.count < kCapacity; rest = rest.subspan(1)) {
      if (rest[0].size == 0) continue;
      batch.tensors[batch.count] = rest[0];
      batch.first_block[batch.count + 1] = batch.blocks() + blocks_for(rest[0].size);
      ++batch.count;
    }
    return batch;
  }

  int blocks() const { return first_block[count]; }

  // The tensor that this block works on, and its share of it.
  __device__ __forceinline__ Tensor OfThisBlock(Share& share) const {
    const int block = blockIdx.x;
    int index = 0;
    for (int end = count; end - index > 1;) {
      const int middle = (index + end) / 2;
      if (first_block[middle] <= block) {
        index = middle;
      } else {
        end = middle;
      }
    }
    share = {block - first_block[index], first_block[index + 1] - first_block[index]};
    return tensors[index];
  }

  int count;
  int first_block[kCapacity + 1];
  Tensor tensors[kCapacity];
};

using SquaredBatch = TensorBatch<SquaredTensor, kSquaredTensorsPerLaunch>;
using UpdatedBatch = TensorBatch<UpdatedTensor, kTensorsPerLaunch>;

template <typename T>
__global__ void __launch_bounds__(kThreads, kResidentBlocks)
    SumSquaresKernel(const SquaredBatch batch, float* sum_by_block) {
  Share share;
  const SquaredTensor tensor = batch.OfThisBlock(share);
  const T* x = static_cast<const T*>(tensor.data);
  float sum = 0;
  ForEachTile<kSumDepth>(x, tensor.size, share, [&](auto tile, int64_t at, int64_t count) {
    tile.Load(x + at, count);
    float tile_sum = 0;
    tile.ForEach([&](int i) { tile_sum = fmaf(tile[i], tile[i], tile_sum); });
    sum += tile_sum;
  });
  sum = BlockSum(sum);
  if (threadIdx.x == 0) sum_by_block[blockIdx.x] = sum;
}

template <typename T>
__global__ void __launch_bounds__(kThreads, kResidentBlocks)
    MergeSumsKernel(int parts, const float* partial_sums, T* total) {
  float sum = 0;
  for (int part = threadIdx.x; part < parts; part += kThreads) sum += partial_sums[part];
  sum = BlockSum(sum);
  if (threadIdx.x == 0) *total = FromFloat<T>(sum);
}

constexpr int kUpdateDepth = 2;
constexpr int kElementsPerBlock = 8192;

// A pack of floats narrows to half of a pack, which still takes one store.
template <int N, int Depth>
__device__ __forceinline__ void StoreWeight(const Tile<N, Depth>& weight,
                                            const UpdatedTensor& tensor, int64_t at,
                                            int64_t count) {
  struct alignas(N * sizeof(BFloat16)) Neighbours {
    BFloat16 lanes[N];
  };
  weight.Store(tensor.weight.after + at, count);
  if (tensor.narrow_weight == nullptr) return;
  BFloat16* narrow = static_cast<BFloat16*>(tensor.narrow_weight) + at;
#pragma unroll
  for (int i = 0; i < weight.kSize; i += N) {
    Neighbours group;
#pragma unroll
    for (int lane = 0; lane < N; ++lane)
      group.lanes[lane] = FromFloat<BFloat16>(weight.values[i + lane]);
    if (weight.Holds(i, count)) *reinterpret_cast<Neighbours*>(narrow + weight.Offset(i)) = group;
  }
}

struct Sgd {
  // Returns a function that updates one tile of `tensor`.
  __device__ __forceinline__ auto For(const UpdatedTensor& tensor, UpdateScalars scalars) const {
    const float rate = *scalars.learning_rate;
    const float scale = *scalars.gradient_scale;
    return [=, decay = weight_decay](auto weight, int64_t at, int64_t count) {
      decltype(weight) gradient;
      weight.Load(tensor.weight.before + at, count);
      gradient.Load(tensor.gradient + at, count);
      weight.ForEach(
          [&](int i) { weight[i] -= rate * fmaf(decay, weight[i], gradient[i] * scale); });
      StoreWeight(weight, tensor, at, count);
    };
  }

  float weight_decay;
};

// A running average with weight beta on the past. In float32, 1 - beta and 1 - beta^step would
// lose most of their digits if they were computed from beta.
struct Average {
  static Average Of(double beta) {
    return {static_cast<float>(1 - beta), static_cast<float>(std::log(beta))};
  }

  __device__ __forceinline__ float Next(float old, float value) const {
    return fmaf(share, value, fmaf(-share, old, old));
  }
  __device__ __forceinline__ float Bias(float step) const { return -expm1f(step * log_beta); }

  float share;
  float log_beta;
};

struct AdamW {
  __device__ __forceinline__ auto For(const UpdatedTensor& tensor, UpdateScalars scalars) const {
    const auto step = static_cast<float>(*scalars.step);
    const float scale = *scalars.gradient_scale;
    const float decay = *scalars.learning_rate * weight_decay;
    const float step_size = *scalars.learning_rate / means.Bias(step);
    const float correction = 1 / sqrtf(variances.Bias(step));
    return [=, *this](auto weight, int64_t at, int64_t count) {
      decltype(weight) gradient;
      decltype(weight) mean;
      decltype(weight) variance;
      weight.Load(tensor.weight.before + at, count);
      gradient.Load(tensor.gradient + at, count);
      mean.Load(tensor.mean.before + at, count);
      variance.Load(tensor.variance.before + at, count);
      weight.ForEach([&](int i) {
        const float scaled = gradient[i] * scale;
        mean[i] = means.Next(mean[i], scaled);
        variance[i] = variances.Next(variance[i], scaled * scaled);
      });
      mean.Store(tensor.mean.after + at, count);
      variance.Store(tensor.variance.after + at, count);
      if (tensor.max_variance.before != nullptr) {
        decltype(weight) largest;
        largest.Load(tensor.max_variance.before + at, count);
        weight.ForEach([&](int i) {
          if (largest[i] > variance[i] || isnan(largest[i])) variance[i] = largest[i];
        });
        variance.Store(tensor.max_variance.after + at, count);
      }
      weight.ForEach([&](int i) {
        const float direction = mean[i] / fmaf(sqrtf(variance[i]), correction, epsilon);
        weight[i] -= fmaf(step_size, direction, decay * weight[i]);
      });
      StoreWeight(weight, tensor, at, count);
    };
  }

  Average means;
  Average variances;
  float epsilon;
  float weight_decay;
};

__device__ __forceinline__ void Keep(UpdatedTensor::Array array, int64_t size, Share share) {
  if (array.before == array.after) return;
  for (int64_t i = (share.part * kThreads) + threadIdx.x; i < size; i += share.parts * kThreads) {
    array.after[i] = array.before[i];
  }
}

__device__ __forceinline__ void NarrowKeptWeight(const UpdatedTensor& tensor, Share share) {
  auto* narrow = static_cast<BFloat16*>(tensor.narrow_weight);
  if (narrow == nullptr) return;
  for (int64_t i = (share.part * kThreads) + threadIdx.x; i < tensor.size;
       i += share.parts * kThreads) {
    narrow[i] = FromFloat<BFloat16>(tensor.weight.before[i]);
  }
}

template <typename Optimizer>
__global__ void __launch_bounds__(kThreads, kResidentBlocks)
    UpdateKernel(const UpdatedBatch batch, UpdateScalars scalars, Optimizer optimizer) {
  Share share;
  const UpdatedTensor tensor = batch.OfThisBlock(share);
  if (isnan(*scalars.gradient_scale)) {
    Keep(tensor.weight, tensor.size, share);
    Keep(tensor.mean, tensor.size, share);
    Keep(tensor.variance, tensor.size, share);
    Keep(tensor.max_variance, tensor.size, share);
    NarrowKeptWeight(tensor, share);
    return;
  }
  ForEachTile<kUpdateDepth>(tensor.gradient, tensor.size, share, optimizer.For(tensor, scalars));
}

template <typename Optimizer>
cudaError_t LaunchUpdate(cudaStream_t stream, std::span<const UpdatedTensor> tensors,
                         const UpdateScalars& scalars, const Optimizer& optimizer) {
  while (!tensors.empty()) {
    const auto batch =
        UpdatedBatch::Take(tensors, [](int64_t size) { return DivideUp(size, kElementsPerBlock); });
    if (batch.count == 0) break;
    const cudaError_t error =
        Launch(UpdateKernel<Optimizer>, {dim3(batch.blocks()), dim3(kThreads)}, stream, batch,
               scalars, optimizer);
    if (error != cudaSuccess) return error;
  }
  return cudaSuccess;
}

}  // namespace

cudaError_t LaunchSumSquares(cudaStream_t stream, Element element,
                             std::span<const SquaredTensor> tensors, float* partial_sums,
                             void* total) {
  return WithFloatType(element, [&]<typename T>() {
    int parts = 0;
    while (!tensors.empty()) {
      const auto batch = SquaredBatch::Take(tensors, SumSquaresParts);
      if (batch.count == 0) break;
      const cudaError_t error = Launch(SumSquaresKernel<T>, {dim3(batch.blocks()), dim3(kThreads)},
                                       stream, batch, partial_sums + parts);
      if (error != cudaSuccess) return error;
      parts += batch.blocks();
    }
    return Launch(MergeSumsKernel<T>, {dim3(1), dim3(kThreads)}, stream, parts, partial_sums,
                  static_cast<T*>(total));
  });
}

cudaError_t LaunchSgd(cudaStream_t stream, std::span<const UpdatedTensor> tensors,
                      const UpdateScalars& scalars, double weight_decay) {
  return LaunchUpdate(stream, tensors, scalars, Sgd{static_cast<float>(weight_decay)});
}

cudaError_t LaunchAdamW(cudaStream_t stream, std::span<const UpdatedTensor> tensors,
                        const UpdateScalars& scalars, const AdamWSettings& settings) {
  const AdamW optimizer = {Average::Of(settings.beta1), Average::Of(settings.beta2),
                           static_cast<float>(settings.epsilon),
                           static_cast<float>(settings.weight_decay)};
  return LaunchUpdate(stream, tensors, scalars, optimizer);
}

}  // namespace weft::runtime::cuda
