#include "runtime/cuda/general/elements.cuh"
#include "runtime/cuda/general/indexing.h"
#include "runtime/cuda/general/monoids.cuh"

namespace weft::runtime::cuda {
namespace {

// `group` threads share a line, and take that many of its elements at a time. It is 1 or a warp.
template <typename Monoid>
__global__ void __launch_bounds__(kBlockThreads)
    SumAlongLines(Lines lines, int group, bool reverse, const void* operand, void* result) {
  using State = typename Monoid::State;
  const Monoid monoid = {Combiner::kSum, lines.element};
  const int lane = threadIdx.x % group;
  for (int64_t line = FirstItem() / group; line < lines.count; line += ItemStride() / group) {
    State carried = monoid.Identity();
    for (int64_t step = lane; step - lane < lines.length; step += group) {
      const int64_t at = lines.At(line, reverse ? lines.length - 1 - step : step, lines.length);
      State prefix[] = {monoid.Identity()};
      if (step < lines.length) monoid.Absorb(prefix, operand, at);
      // Each round joins two neighbouring spans of lanes, and the later adds the earlier's total.
      State total = prefix[0];
      for (int span = 1; span < group; span *= 2) {
        const State other = __shfl_xor_sync(kFullWarp, total, span);
        if ((lane & span) != 0) prefix[0] = monoid.Merge(other, prefix[0]);
        total = monoid.Merge(total, other);
      }
      if (step < lines.length) Store(result, lines.element, at, monoid.Merge(carried, prefix[0]));
      carried = monoid.Merge(carried, total);
    }
  }
}

}  // namespace

cudaError_t LaunchCumSum(cudaStream_t stream, const Lines& lines, bool reverse, const void* operand,
                         void* result) {
  // Either way, neighbouring threads read neighbouring elements.
  const int group = lines.inner.value() < kWarpSize ? kWarpSize : 1;
  return Launch(HoldsFloats(lines.element) ? SumAlongLines<FloatMonoid> : SumAlongLines<IntMonoid>,
                ThreadForEach(lines.count * group), stream, lines, group, reverse, operand, result);
}

}  // namespace weft::runtime::cuda
