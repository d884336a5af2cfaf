// How the layers' kernels move data: a block reads a tile of an array into registers as float32.
#pragma once

#include <cstdint>

#include "runtime/cuda/device/device.cuh"

namespace weft::runtime::cuda {

__host__ __device__ constexpr int64_t DivideUp(int64_t a, int64_t b) { return (a + b - 1) / b; }
__host__ __device__ constexpr int64_t Smaller(int64_t a, int64_t b) { return a < b ? a : b; }

// The second argument of __launch_bounds__, for blocks of 256 threads. Without it, ptxas aims at
// twice as many blocks. It saves the registers by delaying each of a tile's loads until its use,
// which leaves memory idle.
inline constexpr int kResidentBlocks = 4;

// For a loop over rows. Blocks of a warp or two need a far larger grid than BlocksFor allows, or
// else the last wave leaves most of the GPU idle for many rows.
inline dim3 GridOfRows(int64_t rows) { return dim3(rows == 0 ? 1 : Smaller(rows, 1 << 20)); }

// For a grid-stride loop.
__device__ __forceinline__ int64_t GridThread() {
  return (static_cast<int64_t>(blockIdx.x) * blockDim.x) + threadIdx.x;
}
__device__ __forceinline__ int64_t GridThreads() {
  return static_cast<int64_t>(gridDim.x) * blockDim.x;
}

// Four instructions, where expf takes twice as many. The relative error is about |x| * 1e-7.
__device__ __forceinline__ float FastExp(float x) { return exp2f(x * 1.44269504F); }

// Reads N neighbours: either one element, or whole aligned packs.
template <int N, typename T>
__device__ __forceinline__ void LoadLanes(const T* from, float* lanes) {
  if constexpr (N == 1) {
    lanes[0] = ToFloat(*from);
  } else {
#pragma unroll
    for (int first = 0; first < N; first += kPackSize<T>) {
      float pack[kPackSize<T>];
      LoadPack(from + first, pack);
#pragma unroll
      for (int i = 0; i < kPackSize<T>; ++i) lanes[first + i] = pack[i];
    }
  }
}

template <int N, typename T>
__device__ __forceinline__ void StoreLanes(T* to, const float* lanes) {
  if constexpr (N == 1) {
    *to = FromFloat<T>(lanes[0]);
  } else {
#pragma unroll
    for (int first = 0; first < N; first += kPackSize<T>) {
      float pack[kPackSize<T>];
#pragma unroll
      for (int i = 0; i < kPackSize<T>; ++i) pack[i] = lanes[first + i];
      StorePack(to + first, pack);
    }
  }
}

// One thread's share of Span() consecutive elements: `Depth` groups of N neighbours, interleaved
// with those of the block's other threads. `count` is how many elements the array has from the
// tile's start on, a positive multiple of N.
template <int N, int Depth>
struct Tile {
  static constexpr int kSize = N * Depth;

  // The block that covers `count` elements with one tile, or else the largest.
  static unsigned ThreadsFor(int64_t count, int max_threads) {
    return count == 0 ? kWarpSize
                      : Smaller(DivideUp(count, kWarpSize * kSize) * kWarpSize, max_threads);
  }

  __device__ __forceinline__ static int Span() { return blockDim.x * kSize; }
  // Where in the tile this thread's element `i` lies.
  __device__ __forceinline__ static int Offset(int i) {
    return ((((i / N) * blockDim.x) + threadIdx.x) * N) + (i % N);
  }
  __device__ __forceinline__ static bool Holds(int i, int64_t count) {
    return Offset(i - (i % N)) < count;
  }

  // Past the end, a thread reads the tile's start and discards it. With no branch between them,
  // all the loads are in flight at once.
  template <typename T>
  __device__ __forceinline__ void Load(const T* from, int64_t count, float filler = 0) {
#pragma unroll
    for (int i = 0; i < kSize; i += N) {
      LoadLanes<N>(from + (Holds(i, count) ? Offset(i) : 0), values + i);
    }
    ForEach([&](int i) { values[i] = Holds(i, count) ? values[i] : filler; });
  }

  template <typename T>
  __device__ __forceinline__ void Store(T* to, int64_t count) const {
#pragma unroll
    for (int i = 0; i < kSize; i += N) {
      if (Holds(i, count)) StoreLanes<N>(to + Offset(i), values + i);
    }
  }

  template <typename Visit>
  __device__ __forceinline__ static void ForEach(Visit visit) {
#pragma unroll
    for (int i = 0; i < kSize; ++i) visit(i);
  }

  __device__ __forceinline__ float& operator[](int i) { return values[i]; }

  float values[kSize];
};

// Which of the blocks that share an array this one is.
struct Share {
  __device__ __forceinline__ static Share OfGrid() { return {blockIdx.x, gridDim.x}; }

  int64_t part = 0;
  int64_t parts = 1;
};

// Covers an array of any size and alignment with calls of `visit(blank tile, start, count)`. Only
// the few elements before the first whole pack and after the last get tiles of single elements.
template <int Depth, typename T, typename Visit>
__device__ __forceinline__ void ForEachTile(const T* array, int64_t size, Share share,
                                            Visit visit) {
  using Bulk = Tile<kPackSize<T>, Depth>;
  const int64_t begin = Smaller(size, (-reinterpret_cast<uintptr_t>(array) % 16) / sizeof(T));
  const int64_t end = size - ((size - begin) % kPackSize<T>);
  for (int64_t start = begin + (share.part * Bulk::Span()); start < end;
       start += share.parts * Bulk::Span()) {
    visit(Bulk(), start, end - start);
  }
  if (share.part != 0) return;
  if (begin > 0) visit(Tile<1, 1>(), int64_t{0}, begin);
  if (end < size) visit(Tile<1, 1>(), end, size - end);
}

// Calls `launch.operator()<T>()` with the type of a floating-point `element`.
template <typename Launcher>
cudaError_t WithFloatType(Element element, Launcher launch) {
  if (element == Element::kF32) return launch.template operator()<float>();
  if (element == Element::kBF16) return launch.template operator()<BFloat16>();
  return cudaErrorInvalidValue;
}

// Calls `launch.operator()<T, N>()`, where N is a pack if rows of `width` keep packs aligned, or 1.
template <typename Launcher>
cudaError_t WithLanes(Element element, int64_t width, Launcher launch) {
  return WithFloatType(element, [&]<typename T>() {
    if (width % kPackSize<T> == 0) return launch.template operator()<T, kPackSize<T>>();
    return launch.template operator()<T, 1>();
  });
}

}  // namespace weft::runtime::cuda
