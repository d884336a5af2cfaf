// A tile of a product in float32 arithmetic, for factors of any type and size.
#pragma once

#include "runtime/cuda/experts/panel.h"
#include "runtime/cuda/general/elements.cuh"

namespace weft::runtime::cuda::experts {

class PlainTile {
  static constexpr int kStep = 16;   // How many terms of the sum are taken between two barriers.
  static constexpr int kOwn = 4;     // A thread has this many rows and columns.
  static constexpr int kApart = 16;  // They lie this far apart.

 public:
  static constexpr int kSize = kOwn * kApart;
  static constexpr int kThreads = kApart * kApart;

  // The extra column spreads a vector's lanes over the banks.
  using Slab = float[kStep][kSize + 1];
  struct Shared {
    Slab left, right;
  };

  template <SumsOver kLeft, SumsOver kRight>
  __device__ __forceinline__ void AddProduct(Element element, const Panel& left,
                                             const Panel& right) {
    Shared& shared = *DynamicShared<Shared>();
    for (int done = 0; done < left.Depth(kLeft); done += kStep) {
      Fetch<kLeft>(element, left, done, shared.left);
      Fetch<kRight>(element, right, done, shared.right);
      __syncthreads();
#pragma unroll 4
      for (int k = 0; k < kStep; ++k) {
        ForEach([&](float& sum, int row, int column) {
          sum += shared.left[k][row] * shared.right[k][column];
        });
      }
      __syncthreads();
    }
  }

  __device__ __forceinline__ void Store(const Destination& to) {
    const Panel& panel = to.addend;
    ForEach([&](float sum, int row, int column) {
      if (panel.first + row >= panel.end || panel.first_lane + column >= panel.width) return;
      const int64_t at = panel.OffsetOf(panel.first + row, panel.first_lane + column);
      if (panel.rows.data != nullptr) sum += LoadFloat(panel.rows.data, to.element, at);
      cuda::Store(to.result, to.element, at, sum);
    });
  }

 private:
  template <typename Body>
  __device__ __forceinline__ void ForEach(Body body) {
#pragma unroll
    for (int i = 0; i < kOwn; ++i) {
#pragma unroll
      for (int j = 0; j < kOwn; ++j)
        body(sums_[i][j], threadIdx.x / kApart + i * kApart, threadIdx.x % kApart + j * kApart);
    }
  }

  // What lies beyond the panel reads as 0.
  template <SumsOver kAxis>
  __device__ __forceinline__ static void Fetch(Element element, const Panel& panel, int done,
                                               Slab& slab) {
    constexpr bool kOverLanes = kAxis == SumsOver::kLanes;
#pragma unroll
    for (int pass = 0; pass < kStep * kSize / kThreads; ++pass) {
      const int i = threadIdx.x + pass * kThreads;
      const int k = kOverLanes ? i % kStep : i / kSize;
      const int own = kOverLanes ? i / kStep : i % kSize;
      const int vector = panel.first + (kOverLanes ? own : done + k);
      const int lane = panel.first_lane + (kOverLanes ? done + k : own);
      slab[k][own] = vector < panel.end && lane < panel.width
                         ? LoadFloat(panel.rows.data, element, panel.OffsetOf(vector, lane))
                         : 0;
    }
  }

  float sums_[kOwn][kOwn] = {};
};

}  // namespace weft::runtime::cuda::experts
