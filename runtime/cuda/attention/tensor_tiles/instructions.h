// The tensor cores' instructions. On a GPU they are CuTe's atoms. On the emulator they are
// imitations that take their layouts from CuTe's traits.
#pragma once

#include "runtime/cuda/device/device.cuh"

#ifdef __CUDACC__
#include <cuda_bf16.h>

#include "cute/arch/copy_sm75.hpp"
#include "cute/arch/copy_sm80.hpp"
#include "cute/arch/mma_sm80.hpp"
#endif

namespace weft::runtime::cuda::tensor_tiles {

// A warp adds a [16, 16] × [16, 8] product to `sums`.
__device__ __forceinline__ void MultiplyAdd(const uint32_t (&a)[4], uint32_t b0, uint32_t b1,
                                            float (&sums)[4]) {
#ifdef __CUDACC__
  cute::SM80_16x8x16_F32BF16BF16F32_TN::fma(sums[0], sums[1], sums[2], sums[3], a[0], a[1], a[2],
                                            a[3], b0, b1, sums[0], sums[1], sums[2], sums[3]);
#else
  emulator::MultiplyAdd(a, {b0, b1}, sums);
#endif
}

// A warp loads four 8 × 8 matrices from shared memory. Lane i gives row i % 8 of matrix i / 8.
template <bool kTransposed>
__device__ __forceinline__ void LoadMatrices(const BFloat16* row, uint32_t (&to)[4]) {
#ifdef __CUDACC__
  using Atom = std::conditional_t<kTransposed, cute::SM75_U16x8_LDSM_T, cute::SM75_U32x4_LDSM_N>;
  Atom::copy(*reinterpret_cast<const cute::uint128_t*>(row), to[0], to[1], to[2], to[3]);
#else
  emulator::LoadMatrices(kTransposed, row, to);
#endif
}

// Starts to copy a pack from global to shared memory, or zeros if it is not `present`.
__device__ __forceinline__ void StartCopy(const void* from, void* to, bool present = true) {
#ifdef __CUDACC__
  cute::SM80_CP_ASYNC_CACHEGLOBAL_ZFILL<uint4>::copy(*static_cast<const uint4*>(from),
                                                     *static_cast<uint4*>(to), present);
#else
  emulator::StartCopy(present ? from : nullptr, to);
#endif
}

// Waits for this thread's copies. Other threads may read them only after a barrier.
__device__ __forceinline__ void WaitForCopies() {
#ifdef __CUDACC__
  cute::cp_async_wait<0>();
#else
  emulator::WaitForCopies();
#endif
}

// Two bfloat16 values in a word, as they would lie in memory.
__device__ __forceinline__ uint32_t RoundPair(float first, float second) {
#ifdef __CUDACC__
  const __nv_bfloat162 pair = __floats2bfloat162_rn(first, second);
  return *reinterpret_cast<const uint32_t*>(&pair);
#else
  return FromFloat<BFloat16>(first).bits | static_cast<uint32_t>(FromFloat<BFloat16>(second).bits)
                                               << 16;
#endif
}

inline constexpr float kLog2E = 1.44269504088896340736F;

// In one instruction, since exp2f spends three more on results below 2^-126.
__device__ __forceinline__ float Exp2(float power) {
#ifdef __CUDACC__
  float result;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(power));
  return result;
#else
  return exp2f(power);
#endif
}

}  // namespace weft::runtime::cuda::tensor_tiles
