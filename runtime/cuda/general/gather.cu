#include "runtime/cuda/general/elements.cuh"
#include "runtime/cuda/general/indexing.h"
#include "runtime/cuda/general/merge_sort.cuh"
#include "runtime/cuda/general/monoids.cuh"

namespace weft::runtime::cuda {
namespace {

template <typename Word>
__global__ void __launch_bounds__(kBlockThreads)
    GatherWords(GatherWork work, const void* operand, const int32_t* indices, void* result) {
  for (int64_t i = FirstItem(); i < work.walk.size(); i += ItemStride()) {
    const auto at = work.walk[i];
    const int64_t place = work.held.PlaceOf(indices[at[0]]);
    static_cast<Word*>(result)[i] =
        place < work.held.length ? static_cast<const Word*>(operand)[at[1] + (place * work.stride)]
                                 : 0;
  }
}

__global__ void __launch_bounds__(kBlockThreads)
    MakeIndexKeys(ScatterWork work, const int32_t* indices, SortKey* keys) {
  const int64_t length = work.sources.size();
  for (int64_t i = FirstItem(); i < work.lists.size() * length; i += ItemStride()) {
    const int32_t index = indices[work.lists[i / length][0] + work.sources[i % length][0]];
    keys[i] = MakeSortKey(work.held.PlaceOf(index), i % length);
  }
}

template <typename Monoid>
__global__ void __launch_bounds__(kBlockThreads)
    CombineUpdates(ScatterWork work, const SortKey* sorted, const void* updates, void* result) {
  const Monoid monoid = {work.combiner, work.element};
  const int64_t length = work.sources.size();
  for (int64_t i = FirstItem(); i < work.results.size(); i += ItemStride()) {
    const auto at = work.results[i];
    const SortKey* list = sorted + (at[0] * length);
    typename Monoid::State total[] = {work.combiner == Combiner::kSum ? 0 : monoid.Identity()};
    for (int64_t k = CountBelow(list, length, MakeSortKey(at[2], 0));
         k < length && OrderOf(list[k]) == at[2]; ++k) {
      monoid.Absorb(total, updates, at[1] + work.sources[PositionOf(list[k])][1]);
    }
    Store(result, work.element, i, total[0]);
  }
}

}  // namespace

cudaError_t LaunchGather(cudaStream_t stream, const GatherWork& work, const void* operand,
                         const int32_t* indices, void* result) {
  auto* kernel = GatherWords<uint32_t>;
  if (work.element_bytes == 2) kernel = GatherWords<uint16_t>;
  if (work.element_bytes == 1) kernel = GatherWords<uint8_t>;
  return Launch(kernel, ThreadForEach(work.walk.size()), stream, work, operand, indices, result);
}

cudaError_t LaunchScatter(cudaStream_t stream, const ScatterWork& work, const void* updates,
                          const int32_t* indices, void* result, void* workspace) {
  // A key has 32 bits for each of these.
  if (work.sources.size() > UINT32_MAX || work.held.length > UINT32_MAX)
    return cudaErrorInvalidValue;
  auto* keys = static_cast<SortKey*>(workspace);
  cudaError_t error = Launch(MakeIndexKeys, ThreadForEach(work.lists.size() * work.sources.size()),
                             stream, work, indices, keys);
  if (error == cudaSuccess) error = SortLists(stream, work.lists.size(), work.sources.size(), keys);
  if (error != cudaSuccess) return error;
  return Launch(HoldsFloats(work.element) ? CombineUpdates<FloatMonoid> : CombineUpdates<IntMonoid>,
                ThreadForEach(work.results.size()), stream, work, keys, updates, result);
}

}  // namespace weft::runtime::cuda
