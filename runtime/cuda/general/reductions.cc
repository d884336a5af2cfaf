// Reductions over any axes.
#include <array>
#include <functional>

#include "autograd/ops/shapes.h"
#include "runtime/cuda/general/binding.h"
#include "runtime/cuda/general/reduce.h"

namespace weft::runtime::cuda {
namespace {

Kernel PrepareReduction(Reduction reduction, const BoundNode& bound) {
  const ShardType& in = bound.operand(0);
  if (in.size() == 0) return Filling(bound.result(), ReductionIdentity(reduction));
  const Shape kept = KeptShape(bound.node, in.shape);
  Shape reduced = in.shape;
  for (size_t axis = 0; axis < kept.size(); ++axis) reduced[axis] /= kept[axis];
  const Shape strides = RowMajorStrides(in.shape);
  const Reduce reduce = {static_cast<Combiner>(reduction), ElementOf(in), ElementOf(bound.result()),
                         Walk<1>(kept, {strides}), Walk<1>(reduced, {strides})};
  return {[reduce](const KernelCall& call) {
            return ToStatus(
                LaunchReduce(call.stream, reduce, call.operand(0), call.result(), call.workspace));
          },
          ReduceWorkspaceBytes(reduce)};
}

const std::array kReductions = {
    RegisterStrided("reduce_sum", std::bind_front(PrepareReduction, Reduction::kSum)),
    RegisterStrided("reduce_max", std::bind_front(PrepareReduction, Reduction::kMax)),
    RegisterStrided("reduce_min", std::bind_front(PrepareReduction, Reduction::kMin)),
    RegisterStrided("reduce_logsumexp", std::bind_front(PrepareReduction, Reduction::kLogSumExp)),
};

}  // namespace
}  // namespace weft::runtime::cuda
