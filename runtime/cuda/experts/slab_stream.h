// Brings a bfloat16 panel to the tensor cores: from global to shared memory a slab at a time, by
// asynchronous copies that gather its vectors, and from there to registers.
#pragma once

#include "runtime/cuda/attention/tensor_tiles/instructions.h"
#include "runtime/cuda/experts/panel.h"

namespace weft::runtime::cuda::experts {

// Closes a group of this thread's copies.
__device__ __forceinline__ void CommitCopies() {
#ifdef __CUDACC__
  cute::cp_async_fence();
#else
  emulator::CommitCopies();
#endif
}

// Waits for all of this thread's groups of copies but the newest few.
template <int kUnfinished>
__device__ __forceinline__ void WaitForGroups() {
#ifdef __CUDACC__
  cute::cp_async_wait<kUnfinished>();
#else
  emulator::WaitForGroups(kUnfinished);
#endif
}

// The part of a panel that one step of the sum multiplies, in shared memory.
struct alignas(128) Slab {
  static constexpr int kBreadth = 128;
  static constexpr int kDepth = 32;
  static constexpr int kThreads = 128;  // The threads that fill it.

  BFloat16 elements[kBreadth * kDepth];
};

// What a warp holds of a slab: four strips of 16 × 16, each as four matrices of 8 × 8.
struct Strips {
  static constexpr int kCount = 4;
  static constexpr int kSize = 16;

  uint32_t matrices[kCount][4];
};

template <SumsOver kAxis>
class SlabStream {
  static constexpr bool kOverLanes = kAxis == SumsOver::kLanes;
  static constexpr int kPack = kPackSize<BFloat16>;
  // A slab keeps the panel's orientation.
  static constexpr int kLanes = kOverLanes ? Slab::kDepth : Slab::kBreadth;
  static constexpr int kVectorsAtOnce = Slab::kThreads / (kLanes / kPack);
  static constexpr int kCopies = Slab::kBreadth * Slab::kDepth / kPack / Slab::kThreads;

 public:
  // The panel must not be empty. Its packs are numbered in 32 bits, which saves registers and
  // reaches 64 GiB.
  __device__ __forceinline__ explicit SlabStream(const Panel& panel)
      : panel_(panel), vector_(panel.first + OwnVector()), lane_(panel.first_lane + OwnLane()) {
    FindVectors();
  }

  // Starts to fetch the next slab. Past the end of the summed axis it is filled with zeros. Past
  // the end of the other axis it repeats other elements, which is harmless since their products are
  // never stored.
  __device__ __forceinline__ void FetchNext(Slab& slab) {
    const bool inside = lane_ < panel_.width;
    const auto* packs = static_cast<const uint4*>(panel_.rows.data);
    const uint32_t pack = inside ? static_cast<uint32_t>(lane_) / kPack : 0;
    const uint32_t pitch = static_cast<uint32_t>(panel_.width) / kPack;
#pragma unroll
    for (int i = 0; i < kCopies; ++i) {
      tensor_tiles::StartCopy(packs + (places_[i] * pitch + pack),
                              At(slab, OwnVector(), OwnLane(), i * kVectorsAtOnce, 0),
                              kOverLanes ? inside : vector_ + i * kVectorsAtOnce < panel_.end);
    }
    if constexpr (kOverLanes) {
      lane_ += Slab::kDepth;
    } else {
      vector_ += Slab::kDepth;
      FindVectors();  // A step early, so that no copy waits for its index.
    }
  }

  // The strips from `first` on, at `depth`. The two factors of an instruction order their matrices
  // differently.
  template <bool kLeftFactor>
  __device__ __forceinline__ static void Load(Slab& slab, int first, int depth, Strips& strips) {
    const int row = threadIdx.x % 8;
    const int matrix = threadIdx.x % kWarpSize / 8;
    const int across = first + (kLeftFactor ? matrix % 2 : matrix / 2) * 8;
    const int deep = (kLeftFactor ? matrix / 2 : matrix % 2) * 8;
#pragma unroll
    for (int i = 0; i < Strips::kCount; ++i) {
      tensor_tiles::LoadMatrices<!kOverLanes>(
          kOverLanes ? At(slab, across + row, deep, i * Strips::kSize, depth)
                     : At(slab, deep + row, across, depth, i * Strips::kSize),
          strips.matrices[i]);
    }
  }

 private:
  __device__ static int OwnVector() { return threadIdx.x / (kLanes / kPack); }
  __device__ static int OwnLane() { return threadIdx.x % (kLanes / kPack) * kPack; }

  // Element (vector + down, lane + right), where `down` is a multiple of 8 and `right` shares no
  // bit with `lane`. Packs are permuted so that those of eight successive vectors share no bank.
  __device__ __forceinline__ static BFloat16* At(Slab& slab, int vector, int lane, int down,
                                                 int right) {
    const int permutation = (kOverLanes ? vector >> 1 & 3 : vector & 7) * kPack;
    return slab.elements + ((vector * kLanes + (lane ^ permutation)) ^ right) + down * kLanes;
  }

  __device__ __forceinline__ void FindVectors() {
#pragma unroll
    for (int i = 0; i < kCopies; ++i) {
      const int vector = vector_ + i * kVectorsAtOnce;
      places_[i] = panel_.PlaceOf(vector < panel_.end ? vector : panel_.end - 1);
    }
  }

  Panel panel_;
  int vector_;
  int lane_;
  uint32_t places_[kCopies];
};

}  // namespace weft::runtime::cuda::experts
