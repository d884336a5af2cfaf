// A tile of a product on tensor cores, for bfloat16 factors whose vectors are whole packs. Each of
// four warps keeps a quarter of the sums in its registers.
#pragma once

#include "runtime/cuda/experts/slab_stream.h"
#include "runtime/cuda/layers/tile.cuh"

namespace weft::runtime::cuda::experts {

class TensorCoreTile {
  static constexpr int kStages = 4;  // One is multiplied while the others are on their way.
  static constexpr int kPack = kPackSize<BFloat16>;
  static constexpr int kWarpSide = Strips::kCount * Strips::kSize;

 public:
  static constexpr int kSize = Slab::kBreadth;
  static constexpr int kThreads = Slab::kThreads;

  struct Stage {
    Slab left, right;
  };
  union Shared {
    Stage stages[kStages];
    float sums[kSize][kSize + 8];  // The extra columns spread a warp's rows over the banks.
  };

  template <SumsOver kLeft, SumsOver kRight>
  __device__ __forceinline__ void AddProduct(Element /*element*/, const Panel& left,
                                             const Panel& right) {
    const unsigned steps = (left.Depth(kLeft) + Slab::kDepth - 1) / Slab::kDepth;
    if (steps == 0) return;
    Stage* const stages = DynamicShared<Shared>()->stages;
    SlabStream<kLeft> lefts(left);
    SlabStream<kRight> rights(right);
    const auto fetch = [&](unsigned step) {
      lefts.FetchNext(stages[step % kStages].left);
      rights.FetchNext(stages[step % kStages].right);
      CommitCopies();
    };
    const auto load = [&](unsigned step, int depth, Factors& factors) {
      lefts.template Load<true>(stages[step % kStages].left, WarpRow(), depth, factors.left);
      rights.template Load<false>(stages[step % kStages].right, WarpColumn(), depth, factors.right);
    };
    const auto await_next_stage = [] {
      WaitForGroups<kStages - 2>();
      __syncthreads();
    };

    // Each half of a step is loaded to registers while the half before it is multiplied.
    Factors first_half, second_half;
#pragma unroll
    for (unsigned step = 0; step < kStages - 1; ++step) fetch(step);
    await_next_stage();
    load(0, 0, first_half);
#pragma unroll 1
    for (unsigned step = 0; step < steps; ++step) {
      load(step, Strips::kSize, second_half);
      fetch(step + kStages - 1);  // Into the last step's stage, which every warp has left.
      Multiply(first_half);
      await_next_stage();
      load(step + 1, 0, first_half);
      Multiply(second_half);
    }
    tensor_tiles::WaitForCopies();
    __syncthreads();
  }

  // The sums pass through shared memory, so that they leave in packs.
  __device__ __forceinline__ void Store(const Destination& to) {
    auto& staged = DynamicShared<Shared>()->sums;
    const int row = WarpRow() + threadIdx.x % kWarpSize / 4;
    const int column = WarpColumn() + threadIdx.x % 4 * 2;
#pragma unroll
    for (int i = 0; i < kWarpSide / 8; ++i) {
#pragma unroll
      for (int j = 0; j < kWarpSide / 8; ++j) {
        const float* pair = &sums_[i / 2][j][i % 2 * 2];
        *reinterpret_cast<float2*>(&staged[row + i * 8][column + j * 8]) = {pair[0], pair[1]};
      }
    }
    __syncthreads();
    if (to.element == Element::kF32) {
      StoreStaged<float>(to);
    } else {
      StoreStaged<BFloat16>(to);
    }
    __syncthreads();
  }

 private:
  struct Factors {
    Strips left, right;
  };

  __device__ static int WarpRow() { return threadIdx.x / kWarpSize / 2 * kWarpSide; }
  __device__ static int WarpColumn() { return threadIdx.x / kWarpSize % 2 * kWarpSide; }

  __device__ __forceinline__ void Multiply(const Factors& factors) {
#pragma unroll
    for (int i = 0; i < Strips::kCount; ++i) {
#pragma unroll
      for (int j = 0; j < 2 * Strips::kCount; ++j) {
        const uint32_t* right = &factors.right.matrices[j / 2][j % 2 * 2];
        tensor_tiles::MultiplyAdd(factors.left.matrices[i], right[0], right[1], sums_[i][j]);
      }
    }
  }

  // A thread reads a batch of the addend before it writes any, so that those loads overlap.
  template <typename T>
  __device__ __forceinline__ static void StoreStaged(const Destination& to) {
    constexpr int kRowsAtOnce = kThreads / (kSize / kPack);
    constexpr int kBatch = 8;
    const auto& staged = DynamicShared<Shared>()->sums;
    const Panel& panel = to.addend;
    const int column = threadIdx.x % (kSize / kPack) * kPack;
    const int rows = panel.end - panel.first < kSize ? panel.end - panel.first : kSize;
    if (panel.first_lane + column >= panel.width) return;
#pragma unroll 1
    for (int first = threadIdx.x / (kSize / kPack); first < rows; first += kBatch * kRowsAtOnce) {
      int64_t offsets[kBatch];
      float addends[kBatch][kPack] = {};
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const int row = first + i * kRowsAtOnce < rows ? first + i * kRowsAtOnce : first;
        offsets[i] = panel.OffsetOf(panel.first + row, panel.first_lane + column);
      }
      if (const auto* addend = static_cast<const T*>(panel.rows.data); addend != nullptr) {
#pragma unroll
        for (int i = 0; i < kBatch; ++i) LoadLanes<kPack>(addend + offsets[i], addends[i]);
      }
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        if (first + i * kRowsAtOnce >= rows) break;
        float sums[kPack];
        LoadLanes<kPack>(&staged[first + i * kRowsAtOnce][column], sums);
#pragma unroll
        for (int j = 0; j < kPack; ++j) sums[j] += addends[i][j];
        StoreLanes<kPack>(static_cast<T*>(to.result) + offsets[i], sums);
      }
    }
  }

  // Pieces of 16 × 8. Of each, a thread has two adjacent columns in two rows that are 8 apart.
  float sums_[kWarpSide / 16][kWarpSide / 8][4] = {};
};

}  // namespace weft::runtime::cuda::experts
