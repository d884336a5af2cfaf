// One kernel serves reductions and folds. A few threads of a block, called its `sharers`, each
// reduce a part of one result and merge their parts in shared memory. If that gives too few blocks
// to fill a GPU, several blocks share each result, and a second pass reduces their partial results.
#include <algorithm>
#include <bit>

#include "runtime/cuda/general/monoids.cuh"
#include "runtime/cuda/general/reduce.h"

namespace weft::runtime::cuda {
namespace {

// Enough to keep an A100 or H100 busy. It is not asked of the device, so that every device
// gives the same bits.
constexpr int64_t kBusyBlocks = 1024;
// Threads and blocks are added only while each thread is left this many loads.
constexpr int64_t kLoadsPerThread = 8;
// Adjacent threads that read adjacent columns, which is enough for whole cache lines.
constexpr int kMinColumnThreads = 16;
// Allows a thread 64 registers. Left to choose, ptxas spills to fit in 32.
[[maybe_unused]] constexpr int kResidentBlocks = 4;

enum class Packing : uint8_t { kNone, kKept, kReduced };

// How a reduction is spread over threads.
struct Tiling {
  Walk<1> kept;  // In packs, if `packing` says so, and likewise `reduced`.
  Walk<1> reduced;
  Packing packing = Packing::kNone;
  bool sharers_adjacent = false;
  int sharers = 1;  // A power of two.
  int parts = 1;

  constexpr int slots() const { return kBlockThreads / sharers; }
  int blocks() const { return BlocksFor(kept.size(), slots()); }
};

// Where several blocks share a result, the partial results of part p go to row p of `out`.
template <typename Monoid>
__global__ void __launch_bounds__(kBlockThreads, kResidentBlocks)
    ReduceTiles(Monoid monoid, Tiling tiling, const void* in, void* out, Element out_element) {
  using State = typename Monoid::State;
  constexpr int kWidth = Monoid::kWidth;
  __shared__ State shared[kWidth][kBlockThreads];
  const int thread = threadIdx.x;
  const int slots = tiling.slots();
  const int sharer = tiling.sharers_adjacent ? thread % tiling.sharers : thread / slots;
  const int slot = tiling.sharers_adjacent ? thread / tiling.sharers : thread % slots;
  const int next_sharer = tiling.sharers_adjacent ? 1 : slots;
  const int64_t first = (int64_t{blockIdx.y} * tiling.sharers) + sharer;
  const int64_t step = int64_t{tiling.parts} * tiling.sharers;

  for (int64_t tile = int64_t{blockIdx.x} * slots; tile < tiling.kept.size();
       tile += int64_t{gridDim.x} * slots) {
    const int64_t index = tile + slot;
    const bool active = index < tiling.kept.size();
    State states[kWidth];
    for (State& state : states) state = monoid.Identity();
    if (active) {
      const int64_t base = tiling.kept[index][0];
      const int64_t length = tiling.reduced.size();
      int64_t i = first;
      if (tiling.reduced.flat()) {
        // Four loads with no branch between them, so that they are in flight together.
        const int64_t stride = tiling.reduced.inner_stride(0);
        for (; i + (3 * step) < length; i += 4 * step) {
          for (int k = 0; k < 4; ++k) monoid.Absorb(states, in, base + ((i + (k * step)) * stride));
        }
      }
      for (; i < length; i += step) monoid.Absorb(states, in, base + tiling.reduced[i][0]);
    }
    // A tree reduction: in each round the upper half of the sharers passes its sums to the lower
    // half. Each cell is written once for each tile.
    for (int half = tiling.sharers / 2; half > 0; half /= 2) {
      if (sharer >= half && sharer < 2 * half) {
        for (int k = 0; k < kWidth; ++k) shared[k][thread] = states[k];
      }
      __syncthreads();
      if (sharer < half) {
        for (int k = 0; k < kWidth; ++k) {
          states[k] = monoid.Merge(states[k], shared[k][thread + (half * next_sharer)]);
        }
      }
    }
    if (active && sharer == 0) {
      const int64_t at = ((blockIdx.y * tiling.kept.size()) + index) * kWidth;
      for (int k = 0; k < kWidth; ++k) Store(out, out_element, at + k, monoid.Finish(states[k]));
    }
    if (tiling.sharers > 1) __syncthreads();
  }
}

// One thread for each result, or pack of results.
Tiling Unshared(const Reduce& reduce, bool aligned) {
  const Walk<1>& kept = reduce.kept;
  const Walk<1>& reduced = reduce.reduced;
  if (aligned && reduce.combiner == Combiner::kSum && HoldsFloats(reduce.operand_element)) {
    // The operand is dense, so the other walk's strides are multiples of the innermost extent.
    const int width =
        reduce.operand_element == Element::kF32 ? kPackSize<float> : kPackSize<BFloat16>;
    if (kept.HasGroupsOf(width, 0)) return {kept.InGroupsOf(width), reduced, Packing::kKept};
    if (reduced.HasGroupsOf(width, 0)) return {kept, reduced.InGroupsOf(width), Packing::kReduced};
  }
  return {kept, reduced};
}

Tiling InOnePass(const Reduce& reduce) {
  Tiling tiling = Unshared(reduce, /*aligned=*/true);
  // Whichever walk is contiguous gets the adjacent threads.
  tiling.sharers_adjacent = reduce.reduced.inner_stride(0) == 1;
  const uint64_t columns =
      tiling.sharers_adjacent ? 1 : std::min<int64_t>(tiling.kept.size(), kMinColumnThreads);
  const uint64_t wanted = std::max<int64_t>(tiling.reduced.size() / kLoadsPerThread, 1);
  tiling.sharers = std::min(std::bit_ceil(wanted), kBlockThreads / std::bit_ceil(columns));
  return tiling;
}

Tiling InParts(const Reduce& reduce) {
  Tiling tiling = InOnePass(reduce);
  const int64_t wanted = tiling.reduced.size() / (tiling.sharers * kLoadsPerThread);
  tiling.parts = std::max<int64_t>(std::min(wanted, kBusyBlocks / tiling.blocks()), 1);
  return tiling;
}

cudaError_t LaunchPass(cudaStream_t stream, const Reduce& reduce, const Tiling& tiling,
                       const void* in, void* out) {
  const auto launch = [&](auto monoid) {
    return Launch(ReduceTiles<decltype(monoid)>,
                  {dim3(tiling.blocks(), tiling.parts), dim3(kBlockThreads)}, stream, monoid,
                  tiling, in, out, reduce.result_element);
  };
  const Element element = reduce.operand_element;
  if (tiling.packing == Packing::kKept) {
    return element == Element::kF32 ? launch(PackSumMonoid<float, kPackSize<float>>())
                                    : launch(PackSumMonoid<BFloat16, kPackSize<BFloat16>>());
  }
  if (tiling.packing == Packing::kReduced) {
    return element == Element::kF32 ? launch(PackSumMonoid<float, 1>())
                                    : launch(PackSumMonoid<BFloat16, 1>());
  }
  if (!HoldsFloats(element)) return launch(IntMonoid{reduce.combiner, element});
  if (reduce.combiner == Combiner::kLogSumExp) return launch(LogSumExpMonoid{element});
  return launch(FloatMonoid{reduce.combiner, element});
}

// Reduces the rows of a dense matrix to one.
Reduce OverRows(Combiner combiner, Element from, Element to, int64_t rows, int64_t columns) {
  const auto line = [](int64_t extent, int64_t stride) {
    return Walk<1>({&extent, 1}, {std::span<const int64_t>(&stride, 1)});
  };
  return {combiner, from, to, line(columns, 1), line(rows, columns)};
}

}  // namespace

int64_t ReduceWorkspaceBytes(const Reduce& reduce) {
  const int parts = InParts(reduce).parts;
  return parts > 1 ? parts * reduce.kept.size() * sizeof(float) : 0;
}

cudaError_t LaunchReduce(cudaStream_t stream, const Reduce& reduce, const void* operand,
                         void* result, void* workspace) {
  const Tiling tiling = InParts(reduce);
  if (tiling.parts == 1) return LaunchPass(stream, reduce, tiling, operand, result);
  Reduce to_parts = reduce;
  to_parts.result_element = HoldsFloats(reduce.operand_element) ? Element::kF32 : Element::kI32;
  const cudaError_t error = LaunchPass(stream, to_parts, tiling, operand, workspace);
  if (error != cudaSuccess) return error;
  const Reduce from_parts = OverRows(reduce.combiner, to_parts.result_element,
                                     reduce.result_element, tiling.parts, reduce.kept.size());
  return LaunchPass(stream, from_parts, InOnePass(from_parts), workspace, result);
}

cudaError_t LaunchFold(cudaStream_t stream, Element element, Combiner combiner, int64_t parts,
                       int64_t count, const void* in, void* out) {
  if (count == 0) return cudaSuccess;
  const Reduce fold = OverRows(combiner, element, element, parts, count);
  return LaunchPass(stream, fold, Unshared(fold, IsPackAligned(in)), in, out);
}

}  // namespace weft::runtime::cuda
