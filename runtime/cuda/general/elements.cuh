// Device code that the general kernels share: their grid-stride loop, and access to arrays whose
// element type is known only at run time.
#pragma once

#include <cstdint>
#include <limits>

#include "runtime/cuda/device/device.cuh"
#include "runtime/cuda/device/types.h"

namespace weft::runtime::cuda {

inline constexpr int kBlockThreads = 256;

inline LaunchShape ThreadForEach(int64_t items) {
  return {dim3(BlocksFor(items, kBlockThreads)), dim3(kBlockThreads)};
}

__device__ __forceinline__ int64_t FirstItem() {
  return (int64_t{blockIdx.x} * kBlockThreads) + threadIdx.x;
}
__device__ __forceinline__ int64_t ItemStride() { return int64_t{gridDim.x} * kBlockThreads; }

constexpr bool HoldsFloats(Element element) {
  return element == Element::kF32 || element == Element::kBF16;
}

// From an array of i32 or bool.
__device__ __forceinline__ int32_t LoadInt(const void* array, Element element, int64_t index) {
  if (element == Element::kI32) return static_cast<const int32_t*>(array)[index];
  return static_cast<const uint8_t*>(array)[index] != 0 ? 1 : 0;
}

__device__ __forceinline__ float LoadFloat(const void* array, Element element, int64_t index) {
  if (element == Element::kF32) return static_cast<const float*>(array)[index];
  if (element == Element::kBF16) return ToFloat(static_cast<const BFloat16*>(array)[index]);
  return static_cast<float>(LoadInt(array, element, index));
}

// Truncates and saturates. NaN becomes zero.
__device__ __forceinline__ int32_t ToInt(float value) {
  if (isnan(value)) return 0;
  if (value >= 0x1p31F) return std::numeric_limits<int32_t>::max();
  return static_cast<int32_t>(fmaxf(value, -0x1p31F));
}
__device__ __forceinline__ int32_t ToInt(int32_t value) { return value; }

// Converts a float or an int32_t as the cast op does.
template <typename Number>
__device__ __forceinline__ void Store(void* array, Element element, int64_t index, Number value) {
  if (element == Element::kF32) {
    static_cast<float*>(array)[index] = static_cast<float>(value);
  } else if (element == Element::kBF16) {
    static_cast<BFloat16*>(array)[index] = FromFloat<BFloat16>(static_cast<float>(value));
  } else if (element == Element::kI32) {
    static_cast<int32_t*>(array)[index] = ToInt(value);
  } else {
    static_cast<uint8_t*>(array)[index] = value != 0 ? 1 : 0;
  }
}

// Unlike fmaxf and fminf, these keep NaN.
__device__ __forceinline__ float Maximum(float a, float b) { return a > b || isnan(a) ? a : b; }
__device__ __forceinline__ float Minimum(float a, float b) { return a < b || isnan(a) ? a : b; }

}  // namespace weft::runtime::cuda
