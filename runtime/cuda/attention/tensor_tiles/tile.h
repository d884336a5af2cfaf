// Tiles of vectors in shared memory, and their products in registers.
//
// A block has four warps. Each takes a quarter of the block's own vectors, and multiplies it by the
// whole of the other tile, so no warp needs another's results.
#pragma once

#include "runtime/cuda/attention/tensor_tiles/instructions.h"
#include "runtime/cuda/attention/tensor_tiles/workspace.h"

namespace weft::runtime::cuda::tensor_tiles {

inline constexpr int kWarps = 4;
inline constexpr int kThreads = kWarps * kWarpSize;
inline constexpr int kPack = kPackSize<BFloat16>;
// This many bfloat16 lanes cover shared memory's 32 banks exactly once.
inline constexpr int kLine = 64;

__device__ __forceinline__ int Warp() { return threadIdx.x / kWarpSize; }
__device__ __forceinline__ int InWarp() { return threadIdx.x % kWarpSize; }

// A warp's [kOwn / kWarps, kColumns] part of a block's result, as the tensor cores spread it over
// the threads: of each 16 × 8 piece, a thread has two adjacent columns in each of two rows.
template <int kOwn, int kColumns>
struct Fragment {
  static constexpr int kRows = kOwn / kWarps / 8;  // The rows in which a thread has elements.
  static constexpr int kWidth = kColumns / 4;      // Its elements in each of those rows.

  // Where this thread's element (i, j) lies in the block's result.
  __device__ static int RowOf(int i) { return Warp() * (kOwn / kWarps) + i * 8 + InWarp() / 4; }
  __device__ static int ColumnOf(int j) { return j / 2 * 8 + InWarp() % 4 * 2 + j % 2; }

  __device__ float& operator()(int i, int j) { return pieces[i / 2][j / 2][i % 2 * 2 + j % 2]; }
  __device__ float operator()(int i, int j) const {
    return pieces[i / 2][j / 2][i % 2 * 2 + j % 2];
  }

  template <typename Body>
  __device__ __forceinline__ static void ForEach(Body body) {
#pragma unroll
    for (int j = 0; j < kWidth; ++j) {
#pragma unroll
      for (int i = 0; i < kRows; ++i) body(i, j);
    }
  }

  __device__ __forceinline__ void ScaleRow(int i, float factor) {
#pragma unroll
    for (int j = 0; j < kWidth; ++j) (*this)(i, j) *= factor;
  }

  float pieces[kRows / 2][kColumns / 8][4] = {};
};

// Over the four threads that share a row of a Fragment.
__device__ __forceinline__ float RowMax(float x) {
  x = fmaxf(x, __shfl_xor_sync(kFullWarp, x, 1));
  return fmaxf(x, __shfl_xor_sync(kFullWarp, x, 2));
}
__device__ __forceinline__ float RowSum(float x) {
  x += __shfl_xor_sync(kFullWarp, x, 1);
  return x + __shfl_xor_sync(kFullWarp, x, 2);
}

// Each vector's packs are permuted by its number, so that the same pack of eight successive vectors
// lies in eight different groups of banks.
template <int kVectors, int kLanes>
class alignas(16) Tile {
  static_assert(kVectors % kStrip == 0 && kLargestTile % kVectors == 0 && kLanes % kLine == 0);

 public:
  // Element (vector + down, lane + across). `down` is a multiple of 8, and `across` shares no bit
  // with `lane`. When they are constants, this form lets the compiler fold them into addresses.
  __device__ __forceinline__ BFloat16* At(int vector, int lane, int down = 0, int across = 0) {
    const int first = vector * kLanes + (lane ^ (vector % 8 * kPack));
    return &elements_[(first ^ (across % kLine)) + down * kLanes + across / kLine * kLine];
  }

  // Starts to fetch the vectors from `first` on. What lies beyond them or their lanes reads as 0.
  __device__ __forceinline__ void Fetch(const void* tensor, const Head& head, int first,
                                        bool packs_aligned) {
    const auto* from = static_cast<const BFloat16*>(tensor);
    if (!packs_aligned) return FetchElements(from, head, first);
    constexpr int kPacksInLine = kLine / kPack;
    const int vector = threadIdx.x / kPacksInLine;
    const int lane = threadIdx.x % kPacksInLine * kPack;
#pragma unroll
    for (int down = 0; down < kVectors; down += kThreads / kPacksInLine) {
      const bool real = first + vector + down < head.count;
      const BFloat16* source = from + head.Offset(real ? first + vector + down : 0);
#pragma unroll
      for (int across = 0; across < kLanes; across += kLine) {
        const bool inside = lane + across < head.width;
        StartCopy(source + (inside ? lane + across : 0), At(vector, lane, down, across),
                  real && inside);
      }
    }
  }

  // Writes `sums` to the tensor's lanes from `first_lane` on. They are staged in this warp's own
  // vectors of the tile, overwriting them, so that they can be stored in whole packs.
  template <int kColumns>
  __device__ __forceinline__ void Store(const Fragment<kVectors, kColumns>& sums, float factor,
                                        void* tensor, const Head& head, int first, int first_lane,
                                        bool packs_aligned) {
    sums.ForEach([&](int i, int j) {
      if (j % 2 != 0) return;
      *reinterpret_cast<uint32_t*>(At(sums.RowOf(0), sums.ColumnOf(0), i * 8, j * 4)) =
          RoundPair(factor * sums(i, j), factor * sums(i, j + 1));
    });
    __syncwarp();
    constexpr int kPacks = kColumns / kPack;
#pragma unroll 2
    for (int pack = InWarp(); pack < kVectors / kWarps * kPacks; pack += kWarpSize) {
      const int vector = Warp() * (kVectors / kWarps) + pack / kPacks;
      const int lane = first_lane + pack % kPacks * kPack;
      if (first + vector >= head.count || lane >= head.width) continue;
      const BFloat16* from = At(vector, lane - first_lane);
      BFloat16* to = static_cast<BFloat16*>(tensor) + head.Offset(first + vector) + lane;
      if (packs_aligned) {
        StoreBits(to, *reinterpret_cast<const uint4*>(from));
      } else {
        for (int i = 0; i < kPack && lane + i < head.width; ++i) to[i] = from[i];
      }
    }
  }

 private:
  __device__ __forceinline__ void FetchElements(const BFloat16* from, const Head& head, int first) {
#pragma unroll 1
    for (int element = threadIdx.x; element < kVectors * kLanes; element += kThreads) {
      const int vector = element / kLanes;
      const int lane = element % kLanes;
      const bool present = first + vector < head.count && lane < head.width;
      *At(vector, lane) = present ? from[head.Offset(first + vector) + lane] : BFloat16{};
    }
  }

  BFloat16 elements_[kVectors * kLanes];
};

// Starts to fetch a short list, with at most one pack for each thread.
template <typename T, int kCount>
__device__ __forceinline__ void FetchList(const T* from, T (&to)[kCount]) {
  constexpr size_t kBytes = sizeof(to);
  static_assert(kBytes % sizeof(uint4) == 0 && kBytes / sizeof(uint4) <= kThreads);
  if (threadIdx.x >= kBytes / sizeof(uint4)) return;
  StartCopy(reinterpret_cast<const uint4*>(from) + threadIdx.x,
            reinterpret_cast<uint4*>(to) + threadIdx.x);
}

template <int kVectors, int kLanes>
struct KeyTiles {
  __device__ __forceinline__ void Fetch(const AttentionProblem& p, const AttentionTensors& x,
                                        const Workspace& w, const Place& place, int first) {
    k.Fetch(x.k, place.Keys(p, p.k), first, w.packs_aligned);
    v.Fetch(x.v, place.Keys(p, p.v), first, w.packs_aligned);
    FetchList(w.key_positions + first, positions);
  }

  Tile<kVectors, kLanes> k, v;
  int positions[kVectors];
};

// The dot product of each vector of `own` with each vector of `other`.
template <int kOwn, int kOther, int kLanes>
__device__ __forceinline__ Fragment<kOwn, kOther> Dots(Tile<kOwn, kLanes>& own,
                                                       Tile<kOther, kLanes>& other) {
  constexpr int kStrips = kOwn / kWarps / kStrip;
  const int thread = InWarp();
  Fragment<kOwn, kOther> dots;
#pragma unroll
  for (int lane = 0; lane < kLanes; lane += kStrip) {
    uint32_t a[kStrips][4];
#pragma unroll
    for (int m = 0; m < kStrips; ++m) {
      LoadMatrices<false>(
          own.At(Warp() * (kOwn / kWarps) + thread % 16, thread / 16 * 8, m * kStrip, lane), a[m]);
    }
#pragma unroll
    for (int n = 0; n < kOther / kStrip; ++n) {
      uint32_t b[4];
      LoadMatrices<false>(
          other.At(thread / 16 * 8 + thread % 8, thread / 8 % 2 * 8, n * kStrip, lane), b);
#pragma unroll
      for (int m = 0; m < kStrips; ++m) {
        MultiplyAdd(a[m], b[0], b[1], dots.pieces[m][2 * n]);
        MultiplyAdd(a[m], b[2], b[3], dots.pieces[m][2 * n + 1]);
      }
    }
  }
  return dots;
}

// Adds to each row of `sums` all of `other`, from `first_lane` on, weighted by that row of
// `weights`. Two pieces of a result have the layout of one left operand, so they stay in registers.
template <int kOwn, int kOther, int kLanes, int kColumns>
__device__ __forceinline__ void AddWeighted(const Fragment<kOwn, kOther>& weights,
                                            Tile<kOther, kLanes>& other, int first_lane,
                                            Fragment<kOwn, kColumns>& sums) {
  constexpr int kStrips = kOwn / kWarps / kStrip;
  const int thread = InWarp();
#pragma unroll
  for (int k = 0; k < kOther / kStrip; ++k) {
    uint32_t a[kStrips][4];
#pragma unroll
    for (int e = 0; e < kStrips * 4; ++e) {
      const float (&piece)[4] = weights.pieces[e / 4][2 * k + e % 4 / 2];
      a[e / 4][e % 4] = RoundPair(piece[e % 2 * 2], piece[e % 2 * 2 + 1]);
    }
#pragma unroll
    for (int n = 0; n < kColumns / kStrip; ++n) {
      uint32_t b[4];
      LoadMatrices<true>(
          other.At(thread % 16, first_lane + thread / 16 * 8, k * kStrip, n * kStrip), b);
#pragma unroll
      for (int m = 0; m < kStrips; ++m) {
        MultiplyAdd(a[m], b[0], b[1], sums.pieces[m][2 * n]);
        MultiplyAdd(a[m], b[2], b[3], sums.pieces[m][2 * n + 1]);
      }
    }
  }
}

// Launches `across` blocks for every kOwn of each head's `vectors`. Each block gets shared memory
// for one `Shared`.
template <typename Shared, int kOwn>
cudaError_t LaunchOnTiles(void (*kernel)(AttentionProblem, AttentionTensors, Workspace),
                          int64_t vectors, int across, cudaStream_t stream,
                          const AttentionProblem& p, const AttentionTensors& x,
                          const Workspace& w) {
  static_assert(sizeof(Shared) <= 99 << 10, "a block's limit at compute capability 8.6 and 8.9");
  const int64_t blocks = p.batch * p.key_heads * ((vectors + kOwn - 1) / kOwn);
  if (blocks == 0) return cudaSuccess;
  if (!FitsGrid(p, blocks)) return cudaErrorInvalidConfiguration;
  return Launch(kernel, {dim3(blocks, across), dim3(kThreads), sizeof(Shared)}, stream, p, x, w);
}

}  // namespace weft::runtime::cuda::tensor_tiles
