// A thread's lanes, and how they move between registers, its slots and tensors.
#pragma once

#include <cstdint>

#include "runtime/cuda/device/device.cuh"
#include "runtime/cuda/fusion/interpreter.h"

namespace weft::runtime::cuda {

// Every index must be a constant after unrolling, or else the lanes go to local memory.
using Lanes = uint32_t[kLanes];

// Lane i is column first + i * stride. Only the first `count` lie within the row.
struct LaneColumns {
  __device__ bool AreOnePack() const { return packed && count == kLanes; }

  int64_t first;
  int stride;
  int count;
  bool packed;
};

__device__ __forceinline__ uint32_t NarrowBits(uint32_t bits) {
  return FromFloat<BFloat16>(__uint_as_float(bits)).bits;
}

// The nearest bf16, as the bits of a float.
__device__ __forceinline__ uint32_t RoundedBits(float value) {
#ifdef __CUDA_ARCH__
  // Converting a pair needs no shift afterwards, and avoids the slow conversion unit.
  uint32_t pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(value), "f"(0.0F));
  return pair;
#else
  return NarrowBits(__float_as_uint(value)) << 16;
#endif
}

__device__ __forceinline__ uint4 PackOf(const Lanes& x, int first) {
  return {x[first], x[first + 1], x[first + 2], x[first + 3]};
}

// Packs eight lanes that each hold 16 bits.
__device__ __forceinline__ uint4 NarrowPackOf(const Lanes& x) {
  return {x[0] | x[1] << 16, x[2] | x[3] << 16, x[4] | x[5] << 16, x[6] | x[7] << 16};
}

// A slot is two packs. Those of a block's threads lie side by side, so banks never conflict.
class Slots {
 public:
  __device__ Slots() : packs_(DynamicShared<uint4>() + threadIdx.x) {}

  __device__ uint4& Pack(int slot, int half) const {
    return packs_[((2 * slot) + half) * blockDim.x];
  }

  __device__ void Read(int slot, Lanes& x) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const uint4 pack = Pack(slot, half);
      const uint32_t words[] = {pack.x, pack.y, pack.z, pack.w};
#pragma unroll
      for (int i = 0; i < 4; ++i) x[(4 * half) + i] = words[i];
    }
  }

  __device__ void ReadNarrow(int slot, Lanes& x) const {
    const uint4 pack = Pack(slot, 0);
    const uint32_t words[] = {pack.x, pack.y, pack.z, pack.w};
#pragma unroll
    for (int i = 0; i < kLanes; ++i)
      x[i] = i % 2 == 0 ? words[i / 2] << 16 : words[i / 2] & 0xffff0000;
  }

  __device__ void Write(int slot, const Lanes& x) const {
    Pack(slot, 0) = PackOf(x, 0);
    Pack(slot, 1) = PackOf(x, 4);
  }

 private:
  uint4* packs_;
};

// Copies from global to shared memory without passing through registers. The thread goes on at
// once, so all of a sweep's loads are in flight together.
__device__ __forceinline__ void StartCopy(const uint4* from, uint4& to) {
  ExpectPackAligned(from);
#ifdef __CUDA_ARCH__
  asm volatile("cp.async.ca.shared.global [%0], [%1], 16;" ::"r"(
                   static_cast<uint32_t>(__cvta_generic_to_shared(&to))),
               "l"(__cvta_generic_to_global(from))
               : "memory");
#else
  to = *from;
#endif
}

__device__ __forceinline__ void AwaitCopies() {
#ifdef __CUDA_ARCH__
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}

template <typename Word>
__device__ __forceinline__ void Gather(const Word* first, const LaneColumns& columns, Lanes& x) {
#pragma unroll
  for (int i = 0; i < kLanes; ++i) x[i] = i < columns.count ? first[i * columns.stride] : 0;
}

template <typename Word>
__device__ __forceinline__ void Scatter(const Lanes& x, const LaneColumns& columns, Word* first) {
#pragma unroll
  for (int i = 0; i < kLanes; ++i) {
    if (i < columns.count) first[i * columns.stride] = static_cast<Word>(x[i]);
  }
}

// `at` is the element of the first lane. The slot is ready after AwaitCopies.
__device__ __forceinline__ void StartLoad(const void* tensor, Element element, int64_t at,
                                          const LaneColumns& columns, Slots slots, int slot) {
  Lanes x;
  if (element == Element::kBF16) {
    const auto* first = static_cast<const uint16_t*>(tensor) + at;
    if (columns.AreOnePack())
      return StartCopy(reinterpret_cast<const uint4*>(first), slots.Pack(slot, 0));
    Gather(first, columns, x);
    slots.Pack(slot, 0) = NarrowPackOf(x);
  } else if (element == Element::kBool) {
    Gather(static_cast<const uint8_t*>(tensor) + at, columns, x);
#pragma unroll
    for (uint32_t& lane : x) lane = lane != 0 ? 1 : 0;
    slots.Write(slot, x);
  } else if (const auto* first = static_cast<const uint32_t*>(tensor) + at; columns.AreOnePack()) {
    StartCopy(reinterpret_cast<const uint4*>(first), slots.Pack(slot, 0));
    StartCopy(reinterpret_cast<const uint4*>(first) + 1, slots.Pack(slot, 1));
  } else {
    Gather(first, columns, x);
    slots.Write(slot, x);
  }
}

__device__ __forceinline__ void StoreLanes(const Lanes& x, const LaneColumns& columns, void* tensor,
                                           Element element, int64_t at) {
  if (element == Element::kBF16) {
    Lanes narrow;
#pragma unroll
    for (int i = 0; i < kLanes; ++i) narrow[i] = NarrowBits(x[i]);
    auto* first = static_cast<uint16_t*>(tensor) + at;
    if (columns.AreOnePack()) return StoreBits(first, NarrowPackOf(narrow));
    Scatter(narrow, columns, first);
  } else if (element == Element::kBool) {
    Scatter(x, columns, static_cast<uint8_t*>(tensor) + at);
  } else if (auto* first = static_cast<uint32_t*>(tensor) + at; columns.AreOnePack()) {
    StoreBits(first, PackOf(x, 0));
    StoreBits(first + 4, PackOf(x, 4));
  } else {
    Scatter(x, columns, first);
  }
}

}  // namespace weft::runtime::cuda
