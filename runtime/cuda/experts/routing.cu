// A counting sort: count each expert in each chunk, add the counts up, and hand out the rows.
#include "runtime/cuda/experts/routing.h"
#include "runtime/cuda/general/elements.cuh"

namespace weft::runtime::cuda::experts {
namespace {

// Shares the (expert, chunk) pairs among the warps. `visit` gets a pair's entry of `first_rows`,
// its expert, and its chunk's range of choices.
template <typename Visit>
__device__ __forceinline__ void ForEachExpertAndChunk(const Routing& routing, Visit visit) {
  const RoutingShape& shape = routing.shape;
  for (int64_t i = FirstItem() / kWarpSize; i < shape.experts * shape.chunks();
       i += ItemStride() / kWarpSize) {
    const int64_t begin = i % shape.chunks() * RoutingShape::kChunk;
    const int64_t end = begin + RoutingShape::kChunk;
    visit(routing.first_rows[i], static_cast<int>(shape.first_expert + i / shape.chunks()),
          static_cast<int>(begin), static_cast<int>(end < shape.choices() ? end : shape.choices()));
  }
}

__global__ void __launch_bounds__(kBlockThreads) CountChoices(Routing routing) {
  const int lane = threadIdx.x % kWarpSize;
  ForEachExpertAndChunk(routing, [&](int32_t& count, int expert, int begin, int end) {
    float own = 0;
#pragma unroll 8
    for (int choice = begin + lane; choice < end; choice += kWarpSize)
      own += routing.expert_of_choice[choice] == expert ? 1 : 0;
    const float all = WarpSum(own);
    if (lane == 0) count = static_cast<int32_t>(all);
  });
}

// An exclusive prefix sum, by one block. The total goes after the last count.
__global__ void __launch_bounds__(kBlockThreads) AddUpCounts(int32_t* counts, int64_t size) {
  __shared__ int32_t totals[kBlockThreads];
  const int64_t share = size / kBlockThreads + 1;
  const int64_t begin = threadIdx.x * share;
  const int64_t end = begin + share < size ? begin + share : size;
  int32_t sum = 0;
  for (int64_t i = begin; i < end; ++i) sum += counts[i];
  totals[threadIdx.x] = sum;
  __syncthreads();
  sum = 0;
  for (unsigned thread = 0; thread < threadIdx.x; ++thread) sum += totals[thread];
  for (int64_t i = begin; i < end; ++i) {
    const int32_t count = counts[i];
    counts[i] = sum;
    sum += count;
  }
  if (threadIdx.x == kBlockThreads - 1) counts[size] = sum;
}

__global__ void __launch_bounds__(kBlockThreads) AssignRows(Routing routing) {
  constexpr int kDepth = 8;  // Loads in flight.
  const int lane = threadIdx.x % kWarpSize;
  const int picks = static_cast<int>(routing.shape.picks);
  ForEachExpertAndChunk(routing, [&](int32_t next_row, int expert, int begin, int end) {
    for (int first = begin; first < end; first += kDepth * kWarpSize) {
      bool picked[kDepth];
#pragma unroll
      for (int i = 0; i < kDepth; ++i) {
        const int choice = first + i * kWarpSize + lane;
        picked[i] = choice < end && routing.expert_of_choice[choice] == expert;
      }
#pragma unroll
      for (int i = 0; i < kDepth; ++i) {
        const int choice = first + i * kWarpSize + lane;
        const unsigned lanes = __ballot_sync(kFullWarp, picked[i]);
        const int row = next_row + __popc(lanes & ((1U << lane) - 1));
        next_row += __popc(lanes);
        if (!picked[i]) continue;
        routing.row_of_choice[choice] = row;
        routing.choice_of_row[row] = choice;
        routing.token_of_row[row] = choice / picks;
      }
    }
  });
}

}  // namespace

cudaError_t LaunchSortChoices(cudaStream_t stream, const Routing& routing) {
  // Kernels number rows in 32 bits, and look a little past the last.
  if (routing.shape.choices() > INT32_MAX / 2) return cudaErrorInvalidValue;
  const int64_t counts = routing.shape.experts * routing.shape.chunks();
  const LaunchShape warp_for_each = ThreadForEach(counts * kWarpSize);
  cudaError_t error = Launch(CountChoices, warp_for_each, stream, routing);
  if (error != cudaSuccess) return error;
  error = Launch(AddUpCounts, {dim3(1), dim3(kBlockThreads)}, stream, routing.first_rows, counts);
  if (error != cudaSuccess) return error;
  return Launch(AssignRows, warp_for_each, stream, routing);
}

}  // namespace weft::runtime::cuda::experts
