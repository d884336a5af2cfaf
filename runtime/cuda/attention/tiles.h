// What the attention kernels are made of: products of 64 × 64 tiles in shared memory, and the mask.
//
// A block of 16 × 16 threads owns 64 vectors of one head (queries or keys) and walks over tiles of
// the other kind. Each thread keeps a 4 × 4 patch of every result in registers.
#pragma once

#include "autograd/base/random.h"
#include "runtime/cuda/attention/tiled.h"
#include "runtime/cuda/device/device.cuh"

namespace weft::runtime::cuda::tiles {

constexpr int kTile = 64;
constexpr int kPatch = 4;
constexpr int kSide = kTile / kPatch;
constexpr int kThreads = kSide * kSide;

using Patch = float[kPatch][kPatch];

// The padding puts 16-byte reads of successive rows in different banks.
struct alignas(16) Tile {
  float at[kTile][kTile + 4];
};

struct SharedTiles {
  Tile left;
  Tile right;
};

// Where element [i][j] of this thread's patch lies: in row Own(i), and either in column Other(j) of
// the scores or in lane Lane(j) of a vector.
__device__ __forceinline__ int Own(int i) { return threadIdx.x / kSide * kPatch + i; }
__device__ __forceinline__ int Other(int j) { return threadIdx.x % kSide + j * kSide; }
__device__ __forceinline__ int Lane(int j) { return threadIdx.x % kSide * kPatch + j; }

// The vectors of one key head of one sequence: its keys, or its queries with their groups.
struct Head {
  __device__ int64_t Index(int vector) const {
    return first + vector / group * stride + vector % group;
  }

  int64_t first;
  int64_t stride;
  int group;
  int count;
};

// Up to kTile vectors of a head, from `first` on.
struct Vectors {
  const void* tensor;
  Head head;
  int first;
};

// Block x does one tile of one head. Blocks start roughly in order, so the heads vary fastest and
// the kernels give the first blocks the tiles with the most work under a causal mask.
struct Place {
  __device__ explicit Place(const AttentionProblem& p) {
    const auto heads = static_cast<unsigned>(p.batch * p.key_heads);
    const auto key_heads = static_cast<unsigned>(p.key_heads);
    const int64_t head = blockIdx.x % key_heads;
    tile = blockIdx.x / heads;
    tiles = gridDim.x / heads;
    sequence = blockIdx.x % heads / key_heads;
    rows = {(sequence * p.queries * p.key_heads + head) * p.group, p.key_heads * p.group,
            static_cast<int>(p.group), static_cast<int>(p.queries * p.group)};
    keys = {sequence * p.keys * p.key_heads + head, p.key_heads, 1, static_cast<int>(p.keys)};
  }

  int tile;
  int tiles;
  int64_t sequence;
  Head rows;
  Head keys;
};

// The keys that one row of scores sees. A row past the end sees none.
struct RowMask {
  __device__ bool Sees(int key) const { return first <= key && key <= last; }

  int first;
  int last;
};

__device__ __forceinline__ RowMask MaskOf(const AttentionProblem& p, const AttentionTensors& x,
                                          const Place& place, int row) {
  if (row >= place.rows.count) return {0, -1};
  const int query = row / place.rows.group;
  const int last = x.positions[query];
  return {x.first_keys == nullptr ? 0 : x.first_keys[place.sequence * p.queries + query],
          last < place.keys.count ? last : place.keys.count - 1};
}

// Whether any score of a tile is unmasked. Every warp finds the same answer.
__device__ __forceinline__ bool AnyVisible(const AttentionProblem& p, const AttentionTensors& x,
                                           const Place& place, int first_row, int first_key) {
  bool any = false;
  for (int row = threadIdx.x % kWarpSize; row < kTile; row += kWarpSize) {
    const RowMask mask = MaskOf(p, x, place, first_row + row);
    any |= mask.first <= mask.last && mask.first < first_key + kTile && mask.last >= first_key;
  }
  return __ballot_sync(kFullWarp, any) != 0;
}

__device__ __forceinline__ uint32_t RowBits(const AttentionProblem& p, const AttentionTensors& x,
                                            const Place& place, int row) {
  return p.dropout_rate > 0 && row < place.rows.count ? x.row_bits[place.rows.Index(row)] : 0;
}

// What dropout multiplies a probability by.
__device__ __forceinline__ float DropoutFactor(float rate, uint32_t row_bits, int key) {
  if (rate == 0) return 1;
  return DropoutKeeps(DerivedBits(row_bits, key), rate) ? 1 / (1 - rate) : 0;
}

template <typename T>
__device__ __forceinline__ void LoadTileOf(const Vectors& from, int head_dim, int first_lane,
                                           Tile& tile) {
  constexpr int kPack = kPackSize<T>;
  constexpr int kPacksPerRow = kTile / kPack;
#pragma unroll 2
  for (int pack = threadIdx.x; pack < kTile * kPacksPerRow; pack += kThreads) {
    const int row = pack / kPacksPerRow;
    const int column = pack % kPacksPerRow * kPack;
    const int lane = first_lane + column;
    float values[kPack] = {};
    if (from.first + row < from.head.count && lane < head_dim) {
      const T* source =
          static_cast<const T*>(from.tensor) + from.head.Index(from.first + row) * head_dim + lane;
      if (head_dim % kPack == 0) {
        LoadPack(source, values);
      } else {
#pragma unroll
        for (int i = 0; i < kPack; ++i) {
          if (lane + i < head_dim) values[i] = ToFloat(source[i]);
        }
      }
    }
#pragma unroll
    for (int i = 0; i < kPack; i += 4) {
      const float four[4] = {values[i], values[i + 1], values[i + 2], values[i + 3]};
      StorePack(&tile.at[row][column + i], four);
    }
  }
}

// What lies beyond the vectors or their lanes reads as 0.
__device__ __forceinline__ void LoadTile(const AttentionProblem& p, const Vectors& from,
                                         int first_lane, Tile& tile) {
  if (p.element == Element::kF32) {
    LoadTileOf<float>(from, static_cast<int>(p.head_dim), first_lane, tile);
  } else {
    LoadTileOf<BFloat16>(from, static_cast<int>(p.head_dim), first_lane, tile);
  }
}

// dots[i][j] += own[Own(i)] · other[Other(j)].
__device__ __forceinline__ void AddDots(const AttentionProblem& p, const Vectors& own,
                                        const Vectors& other, SharedTiles& shared, Patch& dots) {
  for (int first_lane = 0; first_lane < p.head_dim; first_lane += kTile) {
    LoadTile(p, own, first_lane, shared.left);
    LoadTile(p, other, first_lane, shared.right);
    __syncthreads();
    const int lanes = p.head_dim - first_lane < kTile ? p.head_dim - first_lane : kTile;
#pragma unroll 2
    for (int lane = 0; lane < lanes; lane += kPatch) {
      Patch left, right;
#pragma unroll
      for (int i = 0; i < kPatch; ++i) {
        LoadPack(&shared.left.at[Own(i)][lane], left[i]);
        LoadPack(&shared.right.at[Other(i)][lane], right[i]);
      }
#pragma unroll
      for (int e = 0; e < kPatch * kPatch * kPatch; ++e) {
        const int i = e / kPatch % kPatch, j = e % kPatch, step = e / (kPatch * kPatch);
        dots[i][j] += left[i][step] * right[j][step];
      }
    }
    __syncthreads();
  }
}

// A block makes kSlices × kTile lanes of its result. A wider head takes more blocks along y.
template <int kSlices>
__device__ __forceinline__ int FirstLane(int slice) {
  return (blockIdx.y * kSlices + slice) * kTile;
}

// Adds to each of the block's vectors in `sums` all of `other`, weighted by its row of `weights`.
template <int kSlices>
__device__ __forceinline__ void AddWeighted(const AttentionProblem& p, const Patch& weights,
                                            const Vectors& other, SharedTiles& shared,
                                            Patch (&sums)[kSlices]) {
#pragma unroll
  for (int e = 0; e < kPatch * kPatch; ++e) {
    shared.left.at[Own(e / kPatch)][Other(e % kPatch)] = weights[e / kPatch][e % kPatch];
  }
#pragma unroll
  for (int slice = 0; slice < kSlices; ++slice) {
    LoadTile(p, other, FirstLane<kSlices>(slice), shared.right);
    __syncthreads();
#pragma unroll 2
    for (int vector = 0; vector < kTile; vector += kPatch) {
      Patch left, right;
#pragma unroll
      for (int i = 0; i < kPatch; ++i) {
        LoadPack(&shared.left.at[Own(i)][vector], left[i]);
        LoadPack(&shared.right.at[vector + i][Lane(0)], right[i]);
      }
#pragma unroll
      for (int e = 0; e < kPatch * kPatch * kPatch; ++e) {
        const int i = e / kPatch % kPatch, j = e % kPatch, step = e / (kPatch * kPatch);
        sums[slice][i][j] += left[i][step] * right[step][j];
      }
    }
    __syncthreads();
  }
}

template <int kSlices>
__device__ __forceinline__ void StoreSums(const AttentionProblem& p, const Patch (&sums)[kSlices],
                                          const Head& head, int first, void* tensor) {
#pragma unroll
  for (int i = 0; i < kPatch; ++i) {
    if (first + Own(i) >= head.count) continue;
    const int64_t start = head.Index(first + Own(i)) * p.head_dim;
#pragma unroll
    for (int e = 0; e < kSlices * kPatch; ++e) {
      const int lane = FirstLane<kSlices>(e / kPatch) + Lane(e % kPatch);
      if (lane >= p.head_dim) continue;
      const float value = sums[e / kPatch][i][e % kPatch];
      if (p.element == Element::kF32) {
        static_cast<float*>(tensor)[start + lane] = value;
      } else {
        static_cast<BFloat16*>(tensor)[start + lane] = FromFloat<BFloat16>(value);
      }
    }
  }
}

// Launches the one-slice or the two-slice form of a kernel, on `vectors` vectors of each head.
template <typename... Params>
cudaError_t LaunchOnTiles(void (*narrow)(AttentionProblem, Params...),
                          void (*wide)(AttentionProblem, Params...), int64_t vectors,
                          cudaStream_t stream, const AttentionProblem& p,
                          std::type_identity_t<Params>... args) {
  const int64_t blocks = p.batch * p.key_heads * ((vectors + kTile - 1) / kTile);
  if (blocks == 0) return cudaSuccess;
  if (blocks > INT32_MAX || p.queries * p.group > INT32_MAX - kTile || p.keys > INT32_MAX - kTile) {
    return cudaErrorInvalidConfiguration;
  }
  const int64_t across = p.head_dim <= kTile ? 1 : (p.head_dim + 2 * kTile - 1) / (2 * kTile);
  return Launch(p.head_dim <= kTile ? narrow : wide, {dim3(blocks, across), dim3(kThreads)}, stream,
                p, args...);
}

}  // namespace weft::runtime::cuda::tiles
