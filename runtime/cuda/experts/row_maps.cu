// A warp takes a row or a token, and each of its threads N neighbours at a time.
#include "runtime/cuda/experts/row_maps.h"
#include "runtime/cuda/layers/tile.cuh"

namespace weft::runtime::cuda::experts {
namespace {

constexpr int kThreads = 256;

LaunchShape WarpForEach(const Round& round, int64_t items) {
  return {round.GridFor(DivideUp(items, kThreads / kWarpSize)), dim3(kThreads)};
}

__device__ __forceinline__ int GridWarp() { return static_cast<int>(GridThread() / kWarpSize); }
__device__ __forceinline__ int GridWarps() { return static_cast<int>(GridThreads() / kWarpSize); }
__device__ __forceinline__ int InWarp() { return threadIdx.x % kWarpSize; }

// In bfloat16 an IEEE division would make arithmetic the limit, rather than memory.
__device__ __forceinline__ float Sigmoid(float x) {
  const float root = rsqrtf(1 + FastExp(-x));
  return root * root;
}

template <typename T, int N>
__global__ void __launch_bounds__(kThreads, kResidentBlocks)
    Activate(Round round, HiddenUnits units, T* h) {
  const int rows = round.rows();
  for (int row = GridWarp(); row < rows; row += GridWarps()) {
    const float weight = units.weights[round.choices[row]];
    for (int unit = InWarp() * N; unit < units.count; unit += kWarpSize * N) {
      const int64_t at = int64_t{row} * units.count + unit;
      float g[N], u[N];
      LoadLanes<N>(static_cast<const T*>(units.g) + at, g);
      LoadLanes<N>(static_cast<const T*>(units.u) + at, u);
#pragma unroll
      for (int i = 0; i < N; ++i) u[i] = weight * (g[i] * Sigmoid(g[i]) * u[i]);
      StoreLanes<N>(h + at, u);
    }
  }
}

template <typename T, int N>
__global__ void __launch_bounds__(kThreads, kResidentBlocks)
    Differentiate(Round round, HiddenUnits units, HiddenGradients to) {
  const int rows = round.rows();
  for (int row = GridWarp(); row < rows; row += GridWarps()) {
    const int choice = round.choices[row];
    const float weight = units.weights[choice];
    float dweight = 0;
    for (int unit = InWarp() * N; unit < units.count; unit += kWarpSize * N) {
      const int64_t at = int64_t{row} * units.count + unit;
      float g[N], u[N], h[N];
      LoadLanes<N>(static_cast<const T*>(units.g) + at, g);
      LoadLanes<N>(static_cast<const T*>(units.u) + at, u);
      LoadLanes<N>(static_cast<const T*>(to.h) + at, h);
#pragma unroll
      for (int i = 0; i < N; ++i) {
        const float sigmoid = Sigmoid(g[i]);
        const float silu = g[i] * sigmoid;
        const float value = silu * u[i];
        const float dvalue = weight * h[i];
        dweight += h[i] * value;
        g[i] = dvalue * u[i] * fmaf(silu, 1 - sigmoid, sigmoid);
        u[i] = dvalue * silu;
        h[i] = weight * value;
      }
      StoreLanes<N>(static_cast<T*>(to.dg) + at, g);
      StoreLanes<N>(static_cast<T*>(to.du) + at, u);
      StoreLanes<N>(static_cast<T*>(to.h) + at, h);
    }
    dweight = WarpSum(dweight);
    if (InWarp() == 0 && to.dweights != nullptr) to.dweights[choice] = dweight;
  }
}

template <typename T, int N>
__global__ void __launch_bounds__(kThreads, kResidentBlocks)
    SumByToken(Routing routing, Round round, int width, const T* __restrict__ rows,
               T* __restrict__ sums) {
  const bool adds = round.first > 0;
  if (adds && round.rows() == 0) return;
  const int picks = static_cast<int>(routing.shape.picks);
  for (int token = GridWarp(); token < routing.shape.tokens; token += GridWarps()) {
    for (int lane = InWarp() * N; lane < width; lane += kWarpSize * N) {
      T* const to = sums + int64_t{token} * width + lane;
      float sum[N] = {};
      if (adds) LoadLanes<N>(to, sum);
#pragma unroll 4
      for (int choice = token * picks; choice < (token + 1) * picks; ++choice) {
        const bool held = routing.shape.Holds(routing.expert_of_choice[choice]);
        const int row = held ? routing.row_of_choice[choice] - round.first : -1;
        float term[N] = {};
        if (row >= 0 && row < round.capacity)
          LoadLanes<N>(rows + int64_t{row} * width + lane, term);
#pragma unroll
        for (int i = 0; i < N; ++i) sum[i] += term[i];
      }
      StoreLanes<N>(to, sum);
    }
  }
}

}  // namespace

cudaError_t LaunchActivate(cudaStream_t stream, const Round& round, const HiddenUnits& units,
                           void* h) {
  return WithLanes(units.element, units.count, [&]<typename T, int N>() {
    return Launch(Activate<T, N>, WarpForEach(round, round.capacity), stream, round, units,
                  static_cast<T*>(h));
  });
}

cudaError_t LaunchDifferentiate(cudaStream_t stream, const Round& round, const HiddenUnits& units,
                                const HiddenGradients& gradients) {
  return WithLanes(units.element, units.count, [&]<typename T, int N>() {
    return Launch(Differentiate<T, N>, WarpForEach(round, round.capacity), stream, round, units,
                  gradients);
  });
}

cudaError_t LaunchSumByToken(cudaStream_t stream, const Routing& routing, const Round& round,
                             Element element, int width, const void* rows, void* sums) {
  return WithLanes(element, width, [&]<typename T, int N>() {
    return Launch(SumByToken<T, N>, WarpForEach(round, routing.shape.tokens), stream, routing,
                  round, width, static_cast<const T*>(rows), static_cast<T*>(sums));
  });
}

}  // namespace weft::runtime::cuda::experts
