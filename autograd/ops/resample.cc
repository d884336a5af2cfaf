// Multiplies one axis by a constant sparse matrix, whose transpose gives the gradient. Average
// pooling, interpolation and cutting out windows are all of this form, one axis at a time.
#include <algorithm>
#include <numeric>

#include "autograd/ops/convolution.h"
#include "autograd/ops/support.h"

namespace weft::autograd {
namespace {

// The three lists have an entry for each tap, in the order of `to`.
std::vector<Tap> TapsOf(const Node& node) {
  const auto& to = node.attr<Shape>("to");
  const auto& from = node.attr<Shape>("from");
  const auto& weights = node.attr<std::vector<double>>("weights");
  std::vector<Tap> taps(to.size());
  for (size_t i = 0; i < taps.size(); ++i) taps[i] = {to[i], from[i], weights[i]};
  return taps;
}

ResultTypes InferResample(const Node& node) {
  WEFT_RETURN_IF_ERROR(ExpectFloat(node, 0));
  TensorType type = node.operand(0)->type();
  WEFT_ASSIGN_OR_RETURN(const int axis, CheckAxis(node.attr<int64_t>("axis"), type.rank()));
  const int64_t size = node.attr<int64_t>("size");
  if (size < 0 || size > (1 << 24)) return InvalidArgument("the size cannot be ", size);
  const auto& to = node.attr<Shape>("to");
  if (node.attr<Shape>("from").size() != to.size() ||
      node.attr<std::vector<double>>("weights").size() != to.size())
    return InvalidArgument("its lists differ in length");
  if (!std::ranges::is_sorted(to)) return InvalidArgument("its taps are out of order");
  for (const Tap& tap : TapsOf(node)) {
    if (tap.to < 0 || tap.to >= size || tap.from < 0 || tap.from >= type.shape[axis])
      return InvalidArgument("the tap from ", tap.from, " to ", tap.to, " is out of range");
  }
  type.shape[axis] = size;
  return Types{type};
}

void ResampleReference(ReferenceCall& call) {
  const Literal& x = call.operand(0);
  const Resampling matrix = Resampling::Of(call.node, x.shape());
  for (int64_t outer = 0; outer < matrix.outer; ++outer) {
    for (const Tap& tap : matrix.taps) {
      for (int64_t i = 0; i < matrix.inner; ++i) {
        call.result()[(outer * matrix.size() + tap.to) * matrix.inner + i] +=
            tap.weight * x[(outer * matrix.extent + tap.from) * matrix.inner + i];
      }
    }
  }
}

const OpRegistration kResample({
    .name = "resample",
    .min_operands = 1,
    .attributes = {Required<int64_t>("axis"), Required<int64_t>("size"), Required<Shape>("to"),
                   Required<Shape>("from"), Required<std::vector<double>>("weights")},
    .infer = InferResample,
    .reference = ResampleReference,
    .gradient = ToFirstOperand([](GradientCall& call) {
      std::vector<Tap> taps = TapsOf(call.node());
      for (Tap& tap : taps) std::swap(tap.to, tap.from);
      const int64_t axis = call.node().attr<int64_t>("axis");
      return Resample(call.incoming(), axis, call.operand(0).dim(axis), std::move(taps));
    }),
    .flops =
        [](const Node& node, Shapes, Shapes out) {
          return 2 * UncheckedCount(out[0]) * static_cast<double>(node.attr<Shape>("to").size()) /
                 static_cast<double>(std::max<int64_t>(node.attr<int64_t>("size"), 1));
        },
    .narrowing = Narrowing::kWithOperands,
});

}  // namespace

Resampling Resampling::Of(const Node& node, ShapeView operand) {
  const int axis = WrapAxis(node.attr<int64_t>("axis"), static_cast<int>(operand.size()));
  Resampling matrix = {.outer = NumElements(operand.first(axis)),
                       .extent = operand[axis],
                       .inner = NumElements(operand.subspan(axis + 1)),
                       .starts = std::vector<int64_t>(node.attr<int64_t>("size") + 1),
                       .taps = TapsOf(node)};
  for (const Tap& tap : matrix.taps) ++matrix.starts[tap.to + 1];
  std::partial_sum(matrix.starts.begin(), matrix.starts.end(), matrix.starts.begin());
  return matrix;
}

}  // namespace weft::autograd

namespace weft {

Tensor Resample(Tensor x, int64_t axis, int64_t size, std::vector<Tap> taps) {
  std::erase_if(taps, [](const Tap& tap) { return tap.weight == 0; });
  std::ranges::stable_sort(taps, {}, &Tap::to);
  bool is_identity = size == x.dim(axis) && size == std::ssize(taps);
  Shape to;
  Shape from;
  std::vector<double> weights;
  for (const Tap& tap : taps) {
    is_identity = is_identity && tap.to == std::ssize(to) && tap.from == tap.to && tap.weight == 1;
    to.push_back(tap.to);
    from.push_back(tap.from);
    weights.push_back(tap.weight);
  }
  if (is_identity) return x;
  return x.builder().Op(
      "resample", {x},
      {{"axis", axis}, {"size", size}, {"to", to}, {"from", from}, {"weights", weights}});
}

}  // namespace weft
