// A block's walk over the tiles that the mask does not empty.
#pragma once

#include "runtime/cuda/attention/tensor_tiles/tile.h"

namespace weft::runtime::cuda::tensor_tiles {

// Which kind of vector a block owns.
enum class Owns : uint8_t { kRows, kKeys };

// One tile of the walk: of keys if the block owns rows, and otherwise of rows.
struct Step {
  int first;    // Its first vector, or -1 when there are no more.
  bool seen;    // False if the mask hides all of it from this warp.
  bool masked;  // False if the mask hides none of it from this warp.
};

// It tests 32 tiles at a time against the mask, one for each thread of a warp. All the warps of a
// block visit the same tiles.
template <Owns kOwns, int kOwn, int kOther>
class TileWalk {
 public:
  __device__ TileWalk(const Workspace& w, const Place& place, int first_own)
      : w_(w), place_(place), first_own_(first_own) {}

  // A double-buffered loop. For each tile it calls `fetch(first, stage)`, and then `visit(step,
  // stage)` once the tile has arrived and the next is being fetched into the other stage. Anything
  // that the block fetched or wrote to shared memory earlier is also visible by the first `visit`,
  // and when this returns.
  template <typename Stage, typename Fetch, typename Visit>
  __device__ __forceinline__ void Run(Stage (&stages)[2], Fetch fetch, Visit visit) {
    Step step = {.seen = false};
    int stage = 0;
    do {
      const Step next = Next();
      if (next.first >= 0) fetch(next.first, stages[stage ^ 1]);
      if (step.seen) visit(step, stages[stage]);
      WaitForCopies();
      __syncthreads();
      step = next;
      stage ^= 1;
    } while (step.first >= 0);
  }

 private:
  __device__ __forceinline__ Step Next() {
    while (ahead_ == 0) {
      surveyed_ += kWarpSize * kOther;
      if (surveyed_ >= PaddedOthers()) return {.first = -1};
      Survey();
    }
    const int tile = __ffs(static_cast<int>(ahead_)) - 1;
    ahead_ &= ahead_ - 1;
    return {surveyed_ + tile * kOther, (seen_ >> tile & 1) != 0, (masked_ >> tile & 1) != 0};
  }

  struct Overlap {
    bool some;
    bool all;
  };

  __device__ __forceinline__ void Survey() {
    const int other = surveyed_ + InWarp() * kOther;
    Overlap block = {}, warp = {};
    if (other < PaddedOthers()) {
      block = OverlapOf(first_own_, kOwn, other);
      warp = OverlapOf(first_own_ + Warp() * (kOwn / kWarps), kOwn / kWarps, other);
    }
    ahead_ = __ballot_sync(kFullWarp, block.some);
    seen_ = __ballot_sync(kFullWarp, warp.some);
    masked_ = __ballot_sync(kFullWarp, !warp.all);
  }

  __device__ __forceinline__ Overlap OverlapOf(int own, int count, int other) const {
    const RowSpan* row_spans = w_.row_spans + int64_t{place_.sequence} * (w_.padded_rows / kStrip);
    constexpr bool kRows = kOwns == Owns::kRows;
    const RowSpan rows = Merged(row_spans, kRows ? own : other, kRows ? count : kOther);
    const KeySpan keys = Merged(w_.key_spans, kRows ? other : own, kRows ? kOther : count);
    return {!rows.seen_by_some.Intersection(keys.real).empty(),
            rows.seen_by_all.Holds(keys.padded.first) && rows.seen_by_all.Holds(keys.padded.last)};
  }

  template <typename Span>
  __device__ __forceinline__ static Span Merged(const Span* spans, int first, int count) {
    Span merged = Span::None();
#pragma unroll 2
    for (int i = 0; i < count / kStrip; ++i) merged = merged.Merged(spans[first / kStrip + i]);
    return merged;
  }

  __device__ int PaddedOthers() const {
    return kOwns == Owns::kRows ? w_.padded_keys : w_.padded_rows;
  }

  const Workspace& w_;
  const Place& place_;
  int first_own_;
  // The first vector of the 32 tiles that the bit masks below describe.
  int surveyed_ = -kWarpSize * kOther;
  unsigned ahead_ = 0;
  unsigned seen_ = 0;
  unsigned masked_ = 0;
};

}  // namespace weft::runtime::cuda::tensor_tiles
