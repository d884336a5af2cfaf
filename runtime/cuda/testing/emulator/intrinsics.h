// CUDA's keywords and built-ins, for a host compiler. Kernels may use these and <math.h>.
#pragma once

#include <cuda_runtime_api.h>
#include <math.h>

#include <bit>
#include <cstdint>
#include <cstring>

#include "runtime/cuda/testing/emulator/simt.h"

// NOLINTBEGIN(readability-identifier-naming): the names are CUDA's.

// CUDA's headers already define __global__, __device__, __host__ and __forceinline__ for the host.
#undef __launch_bounds__
#define __launch_bounds__(...)

// One block runs at a time. The section lets the emulator poison these between blocks.
#undef __shared__
#define __shared__ static __attribute__((used, section("weft_shared")))

extern uint3 threadIdx;
extern uint3 blockIdx;
extern dim3 blockDim;
extern dim3 gridDim;

namespace weft::runtime::cuda {
namespace emulator {

template <typename T>
T Shuffle(WarpOp op, unsigned mask, T value, int selector, int width) {
  static_assert(std::is_arithmetic_v<T> && sizeof(T) <= sizeof(uint64_t));
  uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof(T));
  bits = MeetWarp(op, mask, bits, selector, width);
  std::memcpy(&value, &bits, sizeof(T));
  return value;
}

}  // namespace emulator

inline void __syncthreads(const char* file = __builtin_FILE(), int line = __builtin_LINE()) {
  emulator::SyncBlock(file, line);
}
inline void __syncwarp(unsigned mask = 0xffffffff) {
  emulator::MeetWarp(emulator::WarpOp::kSync, mask);
}
inline unsigned __ballot_sync(unsigned mask, int predicate) {
  return emulator::MeetWarp(emulator::WarpOp::kBallot, mask, predicate != 0);
}
template <typename T>
T __shfl_sync(unsigned mask, T value, int lane, int width = 32) {
  return emulator::Shuffle(emulator::WarpOp::kShuffle, mask, value, lane, width);
}
template <typename T>
T __shfl_xor_sync(unsigned mask, T value, int lane_mask, int width = 32) {
  return emulator::Shuffle(emulator::WarpOp::kShuffleXor, mask, value, lane_mask, width);
}
template <typename T>
T __shfl_down_sync(unsigned mask, T value, unsigned delta, int width = 32) {
  return emulator::Shuffle(emulator::WarpOp::kShuffleDown, mask, value, delta, width);
}

inline int __popc(unsigned bits) { return std::popcount(bits); }
inline int __ffs(int bits) { return __builtin_ffs(bits); }
inline unsigned __float_as_uint(float value) { return std::bit_cast<unsigned>(value); }
inline float __uint_as_float(unsigned bits) { return std::bit_cast<float>(bits); }
inline float rsqrtf(float value) { return 1.0f / sqrtf(value); }

}  // namespace weft::runtime::cuda

// NOLINTEND(readability-identifier-naming)
