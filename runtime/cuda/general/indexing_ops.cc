// Gather, scatter, running sums and sorting.
#include <algorithm>
#include <array>
#include <utility>

#include "autograd/ops/indexing.h"
#include "autograd/ops/shapes.h"
#include "runtime/cuda/general/binding.h"
#include "runtime/cuda/general/indexing.h"

namespace weft::runtime::cuda {
namespace {

Shape StridesOrZero(ShapeView shape) { return BroadcastStrides(shape, shape.size()); }

Kernel PrepareGather(const BoundNode& bound) {
  const ShardType& x = bound.operand(0);
  const int axis = IndexedAxis(bound.node);
  Shape strides = StridesOrZero(x.shape);
  const int64_t stride = std::exchange(strides[axis], 0);
  const GatherWork work = {
      Walk<2>(bound.result().shape, {StridesOrZero(bound.operand(1).shape), strides}),
      {x.offset[axis], x.shape[axis]},
      stride,
      x.element_bytes()};
  return {[work](const KernelCall& call) {
    return ToStatus(
        LaunchGather(call.stream, work, call.operand(0), call.operand<int32_t>(1), call.result()));
  }};
}

Kernel PrepareScatter(const BoundNode& bound) {
  const ShardType& out = bound.result();
  const Shape& updates = bound.operand(0).shape;
  const Shape& indices = bound.operand(1).shape;
  const Reduction reduction = ScatterReduction(bound.node);
  if (NumElements(updates) == 0) return Filling(out, ReductionIdentity(reduction));
  const int axis = IndexedAxis(bound.node);
  Shape lists = indices;
  Shape sources(updates.size(), 1);
  Shape first_updates = StridesOrZero(updates);
  for (int i = 0; i < std::ssize(updates); ++i) {
    if (i != axis && out.shape[i] == updates[i]) continue;
    lists[i] = 1;
    sources[i] = updates[i];
    first_updates[i] = 0;
  }
  Shape places(updates.size(), 0);
  places[axis] = 1;
  const ScatterWork work = {static_cast<Combiner>(reduction),
                            ElementOf(out),
                            {out.offset[axis], out.shape[axis]},
                            Walk<1>(lists, {StridesOrZero(indices)}),
                            Walk<2>(sources, {StridesOrZero(indices), StridesOrZero(updates)}),
                            Walk<3>(out.shape, {StridesOrZero(lists), first_updates, places})};
  return {[work](const KernelCall& call) {
            return ToStatus(LaunchScatter(call.stream, work, call.operand(0),
                                          call.operand<int32_t>(1), call.result(), call.workspace));
          },
          work.WorkspaceBytes()};
}

Lines LinesOf(const BoundNode& bound) {
  const AxisLines lines(bound.operand(0).shape, IndexedAxis(bound.node));
  return {lines.count(), lines.length, Divisor(std::max<int64_t>(lines.inner, 1)),
          ElementOf(bound.operand(0))};
}

Kernel PrepareCumSum(const BoundNode& bound) {
  return {
      [lines = LinesOf(bound), reverse = bound.node.attr<bool>("reverse")](const KernelCall& call) {
        return ToStatus(LaunchCumSum(call.stream, lines, reverse, call.operand(0), call.result()));
      }};
}

Kernel PrepareArgSort(const BoundNode& bound) {
  const SortWork work = {LinesOf(bound), bound.node.attr<int64_t>("count"),
                         bound.node.attr<bool>("descending")};
  return {[work](const KernelCall& call) {
            return ToStatus(LaunchArgSort(call.stream, work, call.operand(0),
                                          call.result<int32_t>(), call.workspace));
          },
          work.WorkspaceBytes()};
}

const std::array kIndexingKernels = {
    RegisterStrided("gather", PrepareGather),
    RegisterStrided("scatter", PrepareScatter),
    KernelRegistration({"cumsum", PrepareCumSum}),
    KernelRegistration({"argsort", PrepareArgSort}),
};

}  // namespace
}  // namespace weft::runtime::cuda
