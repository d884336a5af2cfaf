// Sorts many lists of distinct keys at once.
#pragma once

#include <cstdint>
#include <utility>

#include "runtime/cuda/general/elements.cuh"
#include "runtime/cuda/general/walk.h"
#include "runtime/sort_key.h"

namespace weft::runtime::cuda {

__device__ __forceinline__ int64_t CountBelow(const SortKey* sorted, int64_t size, SortKey key) {
  int64_t low = 0;
  for (int64_t high = size; low < high;) {
    const int64_t middle = (low + high) >> 1;
    if (sorted[middle] < key) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

// Merges each group of sorted runs: a key's new place is the number of smaller keys in its group.
template <int kRunsPerMerge>
__global__ void __launch_bounds__(kBlockThreads)
    MergeRuns(int64_t size, Divisor length, int64_t run, const SortKey* __restrict__ keys,
              SortKey* __restrict__ merged) {
  const int64_t group = run * kRunsPerMerge;
  for (int64_t i = FirstItem(); i < size; i += ItemStride()) {
    const int64_t list = length.Divide(i) * length.value();
    const int64_t begin = list + ((i - list) / group * group);
    const int64_t end =
        begin + group < list + length.value() ? begin + group : list + length.value();
    int64_t place = begin;
    for (int64_t at = begin; at < end; at += run)
      place += CountBelow(keys + at, run < end - at ? run : end - at, keys[i]);
    merged[place] = keys[i];
  }
}

// `keys` holds `lists` lists of `length` keys, and has room for as many again. It is left pointing
// at the sorted ones.
inline cudaError_t SortLists(cudaStream_t stream, int64_t lists, int64_t length, SortKey*& keys) {
  constexpr int kRunsPerMerge = 8;
  const int64_t size = lists * length;
  SortKey* spare = keys + size;
  for (int64_t run = 1; run < length; run *= kRunsPerMerge) {
    const cudaError_t error = Launch(MergeRuns<kRunsPerMerge>, ThreadForEach(size), stream, size,
                                     Divisor(length), run, keys, spare);
    if (error != cudaSuccess) return error;
    std::swap(keys, spare);
  }
  return cudaSuccess;
}

}  // namespace weft::runtime::cuda
