// The dialect of CUDA that Weft's kernels are written in. nvcc compiles it for a GPU, and a host
// compiler for the emulator; emulator/intrinsics.h lists the built-ins that a kernel may use.
#pragma once

#include <cuda_runtime_api.h>

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "runtime/cuda/device/types.h"

#ifndef __CUDACC__
#include "runtime/cuda/testing/emulator/intrinsics.h"
#endif

namespace weft::runtime::cuda {

inline constexpr int kWarpSize = 32;
inline constexpr unsigned kFullWarp = 0xffffffff;

struct LaunchShape {
  dim3 grid;
  dim3 block;
  size_t shared_bytes = 0;
};

// The number of blocks for a grid-stride loop: at least one, and at most enough to fill any GPU
// several times. It does not depend on the device, so the order of a sum does not either.
inline int BlocksFor(int64_t items, int items_per_block) {
  constexpr int64_t kMostBlocks = 4096;
  const int64_t blocks = (items + items_per_block - 1) / items_per_block;
  return static_cast<int>(blocks < 1 ? 1 : blocks < kMostBlocks ? blocks : kMostBlocks);
}

// Static and dynamic shared memory together get 48 KiB unless a kernel asks for more. The limit is
// never lowered, because a captured launch may rely on it.
inline cudaError_t AllowDynamicShared(const void* kernel, size_t bytes) {
  if (bytes == 0) return cudaSuccess;
  cudaFuncAttributes attributes;
  const cudaError_t error = cudaFuncGetAttributes(&attributes, kernel);
  if (error != cudaSuccess) return error;
  if (bytes <= static_cast<size_t>(attributes.maxDynamicSharedSizeBytes)) return cudaSuccess;
  return cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                              static_cast<int>(bytes));
}

template <typename... Params>
cudaError_t Launch(void (*kernel)(Params...), LaunchShape shape, cudaStream_t stream,
                   std::type_identity_t<Params>... args) {
  static_assert((std::is_trivially_copyable_v<Params> && ...), "a launch copies bytes");
#ifndef __CUDACC__
  emulator::RegisterKernel(kernel);
#endif
  const void* entry = reinterpret_cast<const void*>(kernel);
  const cudaError_t error = AllowDynamicShared(entry, shape.shared_bytes);
  if (error != cudaSuccess) return error;
  void* addresses[] = {static_cast<void*>(&args)..., nullptr};
  return cudaLaunchKernel(entry, shape.grid, shape.block, addresses, shape.shared_bytes, stream);
}

// The block's `LaunchShape::shared_bytes`, aligned to 16.
template <typename T>
__device__ __forceinline__ T* DynamicShared() {
#ifdef __CUDACC__
  extern __shared__ uint4 dynamic_shared[];
  return reinterpret_cast<T*>(dynamic_shared);
#else
  return static_cast<T*>(emulator::DynamicSharedMemory());
#endif
}

struct BFloat16 {
  uint16_t bits;
};

__device__ __forceinline__ float ToFloat(float value) { return value; }
__device__ __forceinline__ float ToFloat(BFloat16 value) {
  return __uint_as_float(static_cast<uint32_t>(value.bits) << 16);
}

// Rounds to nearest, ties to even.
template <typename T>
__device__ __forceinline__ T FromFloat(float value) {
  if constexpr (std::is_same_v<T, BFloat16>) {
#ifdef __CUDA_ARCH__
    BFloat16 rounded;
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(rounded.bits) : "f"(value));
    return rounded;
#else
    if (isnan(value)) return {0x7fff};
    const uint32_t bits = __float_as_uint(value);
    return {static_cast<uint16_t>((bits + 0x7fff + (bits >> 16 & 1)) >> 16)};
#endif
  } else {
    static_assert(std::is_same_v<T, float>);
    return value;
  }
}

// A pack is the 16 bytes that a thread can move in one access.
template <typename T>
constexpr int kPackSize = 16 / sizeof(T);

__host__ __device__ __forceinline__ bool IsPackAligned(const void* address) {
  return reinterpret_cast<uintptr_t>(address) % 16 == 0;
}

__device__ __forceinline__ void ExpectPackAligned([[maybe_unused]] const void* address) {
#ifndef __CUDACC__
  if (!IsPackAligned(address)) emulator::Trap(cudaErrorMisalignedAddress, "a pack is misaligned");
#endif
}

template <typename T>
__device__ __forceinline__ void LoadPack(const T* aligned, float (&out)[kPackSize<T>]) {
  ExpectPackAligned(aligned);
  const uint4 pack = *reinterpret_cast<const uint4*>(aligned);
  const uint32_t words[] = {pack.x, pack.y, pack.z, pack.w};
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    if constexpr (std::is_same_v<T, BFloat16>) {
      out[2 * i] = __uint_as_float(words[i] << 16);
      out[2 * i + 1] = __uint_as_float(words[i] & 0xffff0000);
    } else {
      static_assert(std::is_same_v<T, float>);
      out[i] = __uint_as_float(words[i]);
    }
  }
}

__device__ __forceinline__ void StoreBits(void* aligned, uint4 bits) {
  ExpectPackAligned(aligned);
#ifdef __CUDA_ARCH__
  // nvcc 13.0 splits some plain stores of a uint4 into narrower ones, but never this intrinsic.
  if (__isGlobal(aligned) != 0) return __stwb(static_cast<uint4*>(aligned), bits);
#endif
  *static_cast<uint4*>(aligned) = bits;
}

template <typename T>
__device__ __forceinline__ void StorePack(T* aligned, const float (&in)[kPackSize<T>]) {
  uint32_t words[4];
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    if constexpr (std::is_same_v<T, BFloat16>) {
      words[i] = FromFloat<T>(in[2 * i]).bits |
                 static_cast<uint32_t>(FromFloat<T>(in[2 * i + 1]).bits) << 16;
    } else {
      static_assert(std::is_same_v<T, float>);
      words[i] = __float_as_uint(in[i]);
    }
  }
  StoreBits(aligned, {words[0], words[1], words[2], words[3]});
}

// Every thread must take part in these reductions, and all get the same bits. Like fmaxf, the
// maxima ignore NaN.

__device__ __forceinline__ float WarpSum(float value) {
#pragma unroll
  for (int distance = kWarpSize / 2; distance > 0; distance /= 2) {
    value += __shfl_xor_sync(kFullWarp, value, distance);
  }
  return value;
}

__device__ __forceinline__ float WarpMax(float value) {
#pragma unroll
  for (int distance = kWarpSize / 2; distance > 0; distance /= 2) {
    value = fmaxf(value, __shfl_xor_sync(kFullWarp, value, distance));
  }
  return value;
}

// Gives lane i of every warp the value of warp i, or `padding` if there is no such warp.
__device__ __forceinline__ float GatherFromWarps(float value, float padding) {
  __shared__ float of_warp[kWarpSize];
  const unsigned lane = threadIdx.x % kWarpSize;
  if (lane == 0) of_warp[threadIdx.x / kWarpSize] = value;
  __syncthreads();
  value = lane < blockDim.x / kWarpSize ? of_warp[lane] : padding;
  __syncthreads();  // The next call writes the same slots.
  return value;
}

// For one-dimensional blocks of whole warps.
__device__ __forceinline__ float BlockSum(float value) {
  return WarpSum(GatherFromWarps(WarpSum(value), 0.0f));
}
__device__ __forceinline__ float BlockMax(float value) {
  return WarpMax(GatherFromWarps(WarpMax(value), -INFINITY));
}

}  // namespace weft::runtime::cuda
