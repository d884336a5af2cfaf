// One kernel does every op on every type, an element at a time. Arithmetic and casts between floats
// have kernels of their own that move 16 bytes at a time.
#include "autograd/base/random.h"
#include "runtime/cuda/general/elements.cuh"
#include "runtime/cuda/general/maps.h"

namespace weft::runtime::cuda {
namespace {

__device__ __forceinline__ float Arithmetic(MapOp op, float a, float b) {
  if (op == MapOp::kDiv) return a / b;
  if (op == MapOp::kMul) return a * b;
  return op == MapOp::kAdd ? a + b : a - b;
}

__device__ __forceinline__ float LogAddExp(float a, float b) {
  const float high = Maximum(a, b);
  return isinf(high) ? high : high + log1pf(expf(-fabsf(a - b)));
}

// clang-format off
__device__ __forceinline__ float OnFloats(MapOp op, float a, float b, float c) {
  switch (op) {
    case MapOp::kCast: return a;
    case MapOp::kNeg: return -a;
    case MapOp::kAbs: return fabsf(a);
    case MapOp::kReciprocal: return 1 / a;
    case MapOp::kSqrt: return sqrtf(a);
    case MapOp::kRsqrt: return 1 / sqrtf(a);
    case MapOp::kExp: return expf(a);
    case MapOp::kLog: return logf(a);
    case MapOp::kSin: return sinf(a);
    case MapOp::kCos: return cosf(a);
    case MapOp::kTanh: return tanhf(a);
    case MapOp::kSigmoid: return 1 / (1 + expf(-a));
    case MapOp::kErf: return erff(a);
    case MapOp::kPow: return powf(a, b);
    case MapOp::kMaximum: return Maximum(a, b);
    case MapOp::kMinimum: return Minimum(a, b);
    case MapOp::kLogAddExp: return LogAddExp(a, b);
    case MapOp::kEqual: return a == b;
    case MapOp::kLess: return a < b;
    case MapOp::kLessEqual: return a <= b;
    case MapOp::kWhere: return a != 0 ? b : c;
    default: return Arithmetic(op, a, b);
  }
}

__device__ __forceinline__ int32_t OnInts(MapOp op, int32_t a, int32_t b, int32_t c, float rate) {
  // Unsigned, so that arithmetic wraps.
  const uint32_t x = a;
  const uint32_t y = b;
  switch (op) {
    case MapOp::kNeg: return 0U - x;
    case MapOp::kAbs: return a < 0 ? 0U - x : x;
    case MapOp::kAdd: return x + y;
    case MapOp::kSub: return x - y;
    case MapOp::kMul: return x * y;
    case MapOp::kMaximum: return a > b ? a : b;
    case MapOp::kMinimum: return a < b ? a : b;
    case MapOp::kEqual: return a == b;
    case MapOp::kLess: return a < b;
    case MapOp::kLessEqual: return a <= b;
    case MapOp::kAnd: return a != 0 && b != 0;
    case MapOp::kNot: return a == 0;
    case MapOp::kWhere: return a != 0 ? b : c;
    case MapOp::kDropoutKeeps: return DropoutKeeps(DerivedBits(x, y), rate);
    default: return a;
  }
}
// clang-format on

__global__ void __launch_bounds__(kBlockThreads)
    MapElements(Map map, MapOperands operands, void* result, int64_t first) {
  const bool on_floats =
      HoldsFloats(map.op == MapOp::kWhere ? map.result_element : map.operand_elements[0]);
  for (int64_t i = first + FirstItem(); i < map.walk.size(); i += ItemStride()) {
    const auto at = map.walk[i];
    if (on_floats) {
      const auto load = [&](int k) {
        return operands[k] != nullptr ? LoadFloat(operands[k], map.operand_elements[k], at[k]) : 0;
      };
      Store(result, map.result_element, i, OnFloats(map.op, load(0), load(1), load(2)));
    } else {
      const auto load = [&](int k) {
        return operands[k] != nullptr ? LoadInt(operands[k], map.operand_elements[k], at[k]) : 0;
      };
      Store(result, map.result_element, i,
            OnInts(map.op, load(0), load(1), load(2), map.dropout_rate));
    }
  }
}

template <typename T>
__device__ __forceinline__ void LoadOrRepeat(const T* from, int64_t stride,
                                             float (&pack)[kPackSize<T>]) {
  if (stride != 0) return LoadPack(from, pack);
  const float repeated = ToFloat(*from);
  for (float& element : pack) element = repeated;
}

template <typename T>
__global__ void __launch_bounds__(kBlockThreads)
    ArithmeticOnPacks(MapOp op, Walk<kMaxMapOperands> packs, const T* a, const T* b, T* result) {
  for (int64_t i = FirstItem(); i < packs.size(); i += ItemStride()) {
    const auto at = packs[i];
    float x[kPackSize<T>];
    float y[kPackSize<T>];
    LoadOrRepeat(a + at[0], packs.inner_stride(0), x);
    LoadOrRepeat(b + at[1], packs.inner_stride(1), y);
    for (int k = 0; k < kPackSize<T>; ++k) x[k] = Arithmetic(op, x[k], y[k]);
    StorePack(result + (i * kPackSize<T>), x);
  }
}

// A pack of bf16, and two of f32.
constexpr int kCastGroup = kPackSize<BFloat16>;

template <typename From, typename To>
__global__ void __launch_bounds__(kBlockThreads)
    CastGroups(int64_t groups, const From* __restrict__ from, To* __restrict__ to) {
  constexpr int kIn = kPackSize<From>;
  constexpr int kOut = kPackSize<To>;
  for (int64_t i = FirstItem(); i < groups; i += ItemStride()) {
    float in[kCastGroup / kIn][kIn];
    float out[kCastGroup / kOut][kOut];
    for (int k = 0; k < kCastGroup; k += kIn) LoadPack(from + (i * kCastGroup) + k, in[k / kIn]);
    for (int k = 0; k < kCastGroup; ++k) out[k / kOut][k % kOut] = in[k / kIn][k % kIn];
    for (int k = 0; k < kCastGroup; k += kOut) StorePack(to + (i * kCastGroup) + k, out[k / kOut]);
  }
}

// Does the elements from `first` on.
cudaError_t LaunchRest(cudaStream_t stream, const Map& map, const MapOperands& operands,
                       void* result, int64_t first) {
  if (first == map.walk.size()) return cudaSuccess;
  return Launch(MapElements, ThreadForEach(map.walk.size() - first), stream, map, operands, result,
                first);
}

template <typename T>
cudaError_t LaunchArithmetic(cudaStream_t stream, const Map& map, const MapOperands& operands,
                             void* result) {
  const bool rows_are_aligned = map.walk.flat() || map.walk.inner_extent() % kPackSize<T> == 0;
  const auto packs = map.walk.InGroupsOf(kPackSize<T>);
  if (!rows_are_aligned || packs.size() == 0) return LaunchRest(stream, map, operands, result, 0);
  const cudaError_t error = Launch(ArithmeticOnPacks<T>, ThreadForEach(packs.size()), stream,
                                   map.op, packs, static_cast<const T*>(operands[0]),
                                   static_cast<const T*>(operands[1]), static_cast<T*>(result));
  if (error != cudaSuccess) return error;
  return LaunchRest(stream, map, operands, result, packs.size() * kPackSize<T>);
}

template <typename From, typename To>
cudaError_t LaunchCast(cudaStream_t stream, const Map& map, const MapOperands& operands,
                       void* result) {
  const int64_t groups = map.walk.size() / kCastGroup;
  if (groups > 0) {
    const cudaError_t error =
        Launch(CastGroups<From, To>, ThreadForEach(groups), stream, groups,
               static_cast<const From*>(operands[0]), static_cast<To*>(result));
    if (error != cudaSuccess) return error;
  }
  return LaunchRest(stream, map, operands, result, groups * kCastGroup);
}

}  // namespace

cudaError_t LaunchMap(cudaStream_t stream, const Map& map, const MapOperands& operands,
                      void* result) {
  const Element from = map.operand_elements[0];
  const Element to = map.result_element;
  const bool arithmetic = map.op == MapOp::kAdd || map.op == MapOp::kSub || map.op == MapOp::kMul ||
                          map.op == MapOp::kDiv;
  if (arithmetic && HoldsFloats(to)) {
    return to == Element::kF32 ? LaunchArithmetic<float>(stream, map, operands, result)
                               : LaunchArithmetic<BFloat16>(stream, map, operands, result);
  }
  if (map.op == MapOp::kCast && HoldsFloats(from) && HoldsFloats(to) && from != to) {
    return to == Element::kF32 ? LaunchCast<BFloat16, float>(stream, map, operands, result)
                               : LaunchCast<float, BFloat16>(stream, map, operands, result);
  }
  return LaunchRest(stream, map, operands, result, 0);
}

}  // namespace weft::runtime::cuda
