// Sorting gives only indices. The values are a gather, and get their gradient from that.
#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "autograd/ops/indexing.h"
#include "autograd/ops/support.h"

namespace weft::autograd {
namespace {

ResultTypes InferArgSort(const Node& node) {
  const Value& x = *node.operand(0);
  if (x.dtype() == DType::kBool) return InvalidArgument("it takes numbers");
  WEFT_ASSIGN_OR_RETURN(const int axis, CheckAxis(node.attr<int64_t>("axis"), x.rank()));
  Shape shape = x.shape();
  if (shape[axis] > std::numeric_limits<int32_t>::max())
    return InvalidArgument(shape[axis], " is beyond i32");
  const int64_t count = node.attr<int64_t>("count");
  if (count < 0 || count > shape[axis])
    return InvalidArgument("it cannot pick ", count, " of ", shape[axis], " elements");
  shape[axis] = count;
  return Types{I32(shape)};
}

void ArgSortReference(ReferenceCall& call) {
  const Literal& x = call.operand(0);
  const AxisLines lines(x.shape(), IndexedAxis(call.node));
  const AxisLines picks(call.result().shape(), IndexedAxis(call.node));
  const bool descending = call.node.attr<bool>("descending");
  for (int64_t line = 0; line < lines.count(); ++line) {
    std::vector<int64_t> order(lines.length);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, [&](int64_t i, int64_t j) {
      const double low = x[lines.At(line, descending ? j : i)];
      const double high = x[lines.At(line, descending ? i : j)];
      return low < high || (std::isnan(high) && !std::isnan(low));
    });
    for (int64_t i = 0; i < picks.length; ++i)
      call.result()[picks.At(line, i)] = static_cast<double>(order[i]);
  }
}

const OpRegistration kArgSort({
    .name = "argsort",
    .min_operands = 1,
    .attributes = {Required<int64_t>("axis"), Required<int64_t>("count"), {"descending", false}},
    .infer = InferArgSort,
    .reference = ArgSortReference,
    .flops =
        [](const Node& node, Shapes in, Shapes) {
          return UncheckedCount(in[0]) * std::log2(node.attr<int64_t>("count") + 1);
        },
});

}  // namespace
}  // namespace weft::autograd

namespace weft {

Tensor ArgSort(Tensor x, int64_t axis, bool descending, std::optional<int64_t> count) {
  return x.builder().Op(
      "argsort", {x},
      {{"axis", axis}, {"count", count.value_or(x.dim(axis))}, {"descending", descending}});
}

Tensor ArgMax(Tensor x, int64_t axis) { return ArgSort(x, axis, true, 1); }

// An ascending sort would put a NaN last.
Tensor ArgMin(Tensor x, int64_t axis) {
  return IsFloat(x.dtype()) ? ArgMax(-x, axis) : ArgSort(x, axis, false, 1);
}

Selection TopK(Tensor x, int64_t axis, int64_t k, bool largest) {
  const Tensor indices = ArgSort(x, axis, largest, k);
  return {Gather(x, indices, axis), indices};
}

}  // namespace weft
