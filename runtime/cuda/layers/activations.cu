#include "runtime/cuda/layers/activations.h"
#include "runtime/cuda/layers/column_sums.cuh"

namespace weft::runtime::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kDepth = 2;

template <typename T>
LaunchShape ShapeFor(int64_t size) {
  return {dim3(BlocksFor(size, kThreads * kDepth * kPackSize<T>)), dim3(kThreads)};
}

// In bfloat16 an IEEE division would make arithmetic the limit, rather than memory.
__device__ __forceinline__ float Sigmoid(float x) {
  const float root = rsqrtf(1 + FastExp(-x));
  return root * root;
}

// GELU is x * Cdf(x). In this form (1 + tanh u) / 2 = sigmoid(2u), where 2u = x (a + b x^2).
struct TanhForm {
  static constexpr float kA = 1.59576912F;  // 2 sqrt(2 / pi)
  static constexpr float kB = 0.044715F * kA;

  __device__ static float Cdf(float x) { return Sigmoid(x * (kA + (kB * x * x))); }
  __device__ static float Density(float x, float cdf) {
    return cdf * (1 - cdf) * (kA + (3 * kB * x * x));
  }
};

struct ErfForm {
  static constexpr float kRootHalf = 0.707106781F;
  static constexpr float kPeak = 0.39894228F;  // 1 / sqrt(2 pi)

  __device__ static float Cdf(float x) { return 0.5F * (1 + erff(x * kRootHalf)); }
  __device__ static float Density(float x, float /*cdf*/) { return kPeak * FastExp(-0.5F * x * x); }
};

template <typename Form>
__device__ __forceinline__ float GeluSlope(float x) {
  const float cdf = Form::Cdf(x);
  return fmaf(x, Form::Density(x, cdf), cdf);
}

template <typename T, typename Form>
__global__ void __launch_bounds__(kThreads, kResidentBlocks)
    GeluKernel(int64_t size, const T* x, T* y) {
  ForEachTile<kDepth>(x, size, Share::OfGrid(), [&](auto tile, int64_t at, int64_t count) {
    tile.Load(x + at, count);
    tile.ForEach([&](int i) { tile[i] *= Form::Cdf(tile[i]); });
    tile.Store(y + at, count);
  });
}

template <typename T, typename Form>
__global__ void __launch_bounds__(kThreads, kResidentBlocks)
    GeluGradKernel(int64_t size, const T* dy, const T* x, T* dx) {
  ForEachTile<kDepth>(x, size, Share::OfGrid(), [&](auto gradient, int64_t at, int64_t count) {
    decltype(gradient) input;
    gradient.Load(dy + at, count);
    input.Load(x + at, count);
    gradient.ForEach([&](int i) { gradient[i] *= GeluSlope<Form>(input[i]); });
    gradient.Store(dx + at, count);
  });
}

// The terms of a column sum of dx. Computing them also stores dx.
template <typename T, typename Form, int N>
struct GeluGradTerms {
  static constexpr int kUnroll = 1;

  __device__ __forceinline__ void operator()(int64_t /*row*/, int64_t at, float (&terms)[N]) const {
    float input[N];
    LoadLanes<N>(dy + at, terms);
    LoadLanes<N>(x + at, input);
#pragma unroll
    for (int i = 0; i < N; ++i) terms[i] *= GeluSlope<Form>(input[i]);
    StoreLanes<N>(dx + at, terms);
  }

  const T* dy;
  const T* x;
  T* dx;
};

template <typename T>
__global__ void __launch_bounds__(kThreads, kResidentBlocks)
    SwiGluKernel(int64_t size, const T* gate, const T* up, T* y) {
  ForEachTile<kDepth>(y, size, Share::OfGrid(), [&](auto gates, int64_t at, int64_t count) {
    decltype(gates) ups;
    gates.Load(gate + at, count);
    ups.Load(up + at, count);
    ups.ForEach([&](int i) { ups[i] *= gates[i] * Sigmoid(gates[i]); });
    ups.Store(y + at, count);
  });
}

template <typename T>
__global__ void __launch_bounds__(kThreads, kResidentBlocks)
    SwiGluGradKernel(int64_t size, const T* dy, const T* gate, const T* up, T* d_gate, T* d_up) {
  ForEachTile<kDepth>(dy, size, Share::OfGrid(), [&](auto gradient, int64_t at, int64_t count) {
    decltype(gradient) gates;
    decltype(gradient) ups;
    gradient.Load(dy + at, count);
    gates.Load(gate + at, count);
    ups.Load(up + at, count);
    gradient.ForEach([&](int i) {
      const float sigmoid = Sigmoid(gates[i]);
      const float silu = gates[i] * sigmoid;
      gates[i] = gradient[i] * ups[i] * fmaf(silu, 1 - sigmoid, sigmoid);
      ups[i] = gradient[i] * silu;
    });
    gates.Store(d_gate + at, count);
    ups.Store(d_up + at, count);
  });
}

}  // namespace

cudaError_t LaunchGelu(cudaStream_t stream, Element element, int64_t size, bool approximate,
                       const void* x, void* y) {
  return WithFloatType(element, [&]<typename T>() {
    return Launch(approximate ? &GeluKernel<T, TanhForm> : &GeluKernel<T, ErfForm>,
                  ShapeFor<T>(size), stream, size, static_cast<const T*>(x), static_cast<T*>(y));
  });
}

cudaError_t LaunchGeluGrad(cudaStream_t stream, Element element, int64_t size, bool approximate,
                           const void* dy, const void* x, void* dx) {
  return WithFloatType(element, [&]<typename T>() {
    return Launch(approximate ? &GeluGradKernel<T, TanhForm> : &GeluGradKernel<T, ErfForm>,
                  ShapeFor<T>(size), stream, size, static_cast<const T*>(dy),
                  static_cast<const T*>(x), static_cast<T*>(dx));
  });
}

cudaError_t LaunchGeluGradAndSum(cudaStream_t stream, Element element, bool approximate,
                                 const void* dy, const void* x, void* dx, const ColumnSums& sums) {
  return WithLanes(element, sums.width, [&]<typename T, int N>() {
    const auto launch = [&]<typename Form>(Form) {
      const GeluGradTerms<T, Form, N> terms = {static_cast<const T*>(dy), static_cast<const T*>(x),
                                               static_cast<T*>(dx)};
      return LaunchColumnSums<N>(stream, sums, terms);
    };
    return approximate ? launch(TanhForm()) : launch(ErfForm());
  });
}

cudaError_t LaunchSwiGlu(cudaStream_t stream, Element element, int64_t size, const void* gate,
                         const void* up, void* y) {
  return WithFloatType(element, [&]<typename T>() {
    return Launch(SwiGluKernel<T>, ShapeFor<T>(size), stream, size, static_cast<const T*>(gate),
                  static_cast<const T*>(up), static_cast<T*>(y));
  });
}

cudaError_t LaunchSwiGluGrad(cudaStream_t stream, Element element, int64_t size, const void* dy,
                             const void* gate, const void* up, void* d_gate, void* d_up) {
  return WithFloatType(element, [&]<typename T>() {
    return Launch(SwiGluGradKernel<T>, ShapeFor<T>(size), stream, size, static_cast<const T*>(dy),
                  static_cast<const T*>(gate), static_cast<const T*>(up), static_cast<T*>(d_gate),
                  static_cast<T*>(d_up));
  });
}

}  // namespace weft::runtime::cuda
