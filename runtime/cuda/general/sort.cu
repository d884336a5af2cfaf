#include "runtime/cuda/general/elements.cuh"
#include "runtime/cuda/general/indexing.h"
#include "runtime/cuda/general/merge_sort.cuh"

namespace weft::runtime::cuda {
namespace {

__device__ __forceinline__ SortKey KeyAt(const SortWork& work, const void* operand, int64_t line,
                                         int64_t position) {
  const Element element = work.lines.element;
  const int64_t at = work.lines.At(line, position, work.lines.length);
  const uint32_t bits = HoldsFloats(element) ? __float_as_uint(LoadFloat(operand, element, at))
                                             : LoadInt(operand, element, at);
  const uint32_t order = OrderOfBits(bits, HoldsFloats(element));
  return MakeSortKey(work.descending ? ~order : order, position);
}

__global__ void __launch_bounds__(kBlockThreads)
    MakeLineKeys(SortWork work, const void* operand, SortKey* keys) {
  const int64_t length = work.lines.length;
  for (int64_t i = FirstItem(); i < work.lines.count * length; i += ItemStride())
    keys[i] = KeyAt(work, operand, i / length, i % length);
}

__global__ void __launch_bounds__(kBlockThreads)
    WritePositions(SortWork work, const SortKey* sorted, int32_t* result) {
  for (int64_t i = FirstItem(); i < work.lines.count * work.picks; i += ItemStride()) {
    const int64_t line = i / work.picks;
    const int64_t pick = i % work.picks;
    result[work.lines.At(line, pick, work.picks)] =
        PositionOf(sorted[(line * work.lines.length) + pick]);
  }
}

// A warp takes a line, and for each pick finds the least key above the last pick's.
__global__ void __launch_bounds__(kBlockThreads)
    SearchLines(SortWork work, const void* operand, int32_t* result) {
  const int lane = threadIdx.x % kWarpSize;
  for (int64_t line = FirstItem() / kWarpSize; line < work.lines.count;
       line += ItemStride() / kWarpSize) {
    SortKey from = 0;
    for (int64_t pick = 0; pick < work.picks; ++pick) {
      SortKey least = UINT64_MAX;
      for (int64_t i = lane; i < work.lines.length; i += kWarpSize) {
        const SortKey key = KeyAt(work, operand, line, i);
        if (key >= from && key < least) least = key;
      }
      for (int distance = kWarpSize / 2; distance > 0; distance /= 2) {
        const SortKey other = __shfl_xor_sync(kFullWarp, least, distance);
        if (other < least) least = other;
      }
      if (lane == 0) result[work.lines.At(line, pick, work.picks)] = PositionOf(least);
      from = least + 1;
    }
  }
}

}  // namespace

cudaError_t LaunchArgSort(cudaStream_t stream, const SortWork& work, const void* operand,
                          int32_t* result, void* workspace) {
  const Lines& lines = work.lines;
  if (work.searches())
    return Launch(SearchLines, ThreadForEach(lines.count * kWarpSize), stream, work, operand,
                  result);
  auto* keys = static_cast<SortKey*>(workspace);
  cudaError_t error =
      Launch(MakeLineKeys, ThreadForEach(lines.count * lines.length), stream, work, operand, keys);
  if (error == cudaSuccess) error = SortLists(stream, lines.count, lines.length, keys);
  if (error != cudaSuccess) return error;
  return Launch(WritePositions, ThreadForEach(lines.count * work.picks), stream, work, keys,
                result);
}

}  // namespace weft::runtime::cuda
