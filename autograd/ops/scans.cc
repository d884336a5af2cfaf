// Running sums and products along an axis.
#include "autograd/ops/indexing.h"
#include "autograd/ops/support.h"

namespace weft::autograd {
namespace {

const OpRegistration kCumSum({
    .name = "cumsum",
    .min_operands = 1,
    .attributes = {Required<int64_t>("axis"), {"reverse", false}},
    .infer = [](const Node& node) -> ResultTypes {
      const Value& x = *node.operand(0);
      if (x.dtype() == DType::kBool) return InvalidArgument("it takes numbers");
      WEFT_RETURN_IF_ERROR(CheckAxis(node.attr<int64_t>("axis"), x.rank()).status());
      return SameAsFirst(node);
    },
    .reference =
        [](ReferenceCall& call) {
          const AxisLines lines(call.result().shape(), IndexedAxis(call.node));
          const bool reverse = call.node.attr<bool>("reverse");
          for (int64_t line = 0; line < lines.count(); ++line) {
            double total = 0;
            for (int64_t i = 0; i < lines.length; ++i) {
              const int64_t at = lines.At(line, reverse ? lines.length - 1 - i : i);
              call.result()[at] = total += call.operand(0)[at];
            }
          }
        },
    .gradient = ToFirstOperand([](GradientCall& call) {
      return CumSum(call.incoming(), IndexedAxis(call.node()), !call.node().attr<bool>("reverse"));
    }),
    .overwrites = Overwrites({0}),
});

}  // namespace
}  // namespace weft::autograd

namespace weft {

Tensor CumSum(Tensor x, int64_t axis, bool reverse) {
  return x.builder().Op("cumsum", {x}, {{"axis", axis}, {"reverse", reverse}});
}

// Hillis and Steele's scan: each step doubles the span that every element has combined.
Tensor Scan(Tensor x, int64_t axis, absl::FunctionRef<Tensor(Tensor, Tensor)> combine) {
  const int64_t length = x.dim(axis);
  for (int64_t span = 1; span < length; span *= 2) {
    const Tensor rest = combine(Slice(x, axis, 0, length - span), Slice(x, axis, span, length));
    x = Concat({Slice(x, axis, 0, span), rest}, axis);
  }
  return x;
}

Tensor Prod(Tensor x, int64_t axis) {
  if (x.dim(axis) == 0) return Pad(x, axis, 0, 1, PadMode::kConstant, 1);
  for (int64_t length = x.dim(axis); length > 1; length = CeilDiv(length, 2)) {
    const int64_t half = CeilDiv(length, 2);
    x = Slice(x, axis, 0, half) *
        Pad(Slice(x, axis, half, length), axis, 0, length % 2, PadMode::kConstant, 1);
  }
  return x;
}

}  // namespace weft
