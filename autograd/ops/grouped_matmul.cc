// The grouped product, in which each row picks its own matrix, and its gradient for the matrices.
#include "autograd/ops/experts.h"
#include "autograd/ops/support.h"

namespace weft::autograd {
namespace {

// The operand must have a row for each choice, or one for all the choices of a token.
absl::Status ExpectRowsOfChoices(const Node& node, int operand) {
  WEFT_RETURN_IF_ERROR(ExpectDType(node, 2, DType::kI32));
  const Shape& x = node.operand(operand)->shape();
  Shape rows = node.operand(2)->shape();
  if (rows.empty() || x.size() != rows.size() + 1)
    return InvalidArgument("operand ", operand, " must have the axes of the choices, and one more");
  if (x[rows.size() - 1] == 1) rows.back() = 1;
  return ExpectType(node, operand, {node.operand(0)->dtype(), Join(rows, {x.back()})});
}

// The row of `x` for a choice, which is numbered in row-major order.
const double* RowOfChoice(const Literal& x, const Literal& choices, int64_t choice) {
  const bool shared = x.shape()[choices.shape().size() - 1] == 1;
  return x.data.data() + (shared ? choice / choices.shape().back() : choice) * x.shape().back();
}

// Visits each choice that picks one of the matrices in `held`, with that matrix's first element.
void ForEachHeldChoice(const Literal& choices, const Window& held,
                       absl::FunctionRef<void(int64_t choice, int64_t start)> visit) {
  for (int64_t choice = 0; choice < choices.size(); ++choice) {
    const int64_t expert = static_cast<int64_t>(choices[choice]) - held.offset[0];
    if (expert >= 0 && expert < held.shape[0])
      visit(choice, expert * held.shape[1] * held.shape[2]);
  }
}

// With the choices spread evenly over all the experts.
double GroupedFlops(ShapeView choices, ShapeView matrices, int64_t all_experts) {
  return 2.0 * static_cast<double>(NumElements(choices)) *
         static_cast<double>(NumElements(matrices)) /
         static_cast<double>(std::max<int64_t>(all_experts, 1));
}

Tensor GroupedWeightGrad(Tensor a, Tensor b, Tensor choices, int64_t experts) {
  return a.builder().Op("grouped_matmul_weight_grad", {a, b, choices}, {{"experts", experts}});
}

const OpRegistration kGroupedMatMul({
    .name = "grouped_matmul",
    .min_operands = 3,
    .attributes = {{"transpose_b", false}, {"narrow_b", false}},
    .infer = [](const Node& node) -> ResultTypes {
      WEFT_RETURN_IF_ERROR(ExpectFloat(node, 0));
      WEFT_RETURN_IF_ERROR(ExpectRowsOfChoices(node, 0));
      Shape matrices = node.operand(1)->shape();
      if (matrices.size() != 3) return InvalidArgument("the matrices must have three axes");
      const bool transpose = node.attr<bool>("transpose_b");
      matrices[transpose ? 2 : 1] = node.operand(0)->shape().back();
      const DType dtype = node.operand(0)->dtype();
      const DType stored = node.attr<bool>("narrow_b") ? DType::kBF16 : dtype;
      WEFT_RETURN_IF_ERROR(ExpectType(node, 1, {stored, matrices}));
      return Types{{dtype, Join(node.operand(2)->shape(), {matrices[transpose ? 1 : 2]})}};
    },
    .reference =
        [](ReferenceCall& call) {
          const Literal& matrices = call.operand(1);
          const Literal& choices = call.operand(2);
          const int64_t in = call.operand(0).shape().back();
          const int64_t out = call.result().shape().back();
          const bool transpose = call.node.attr<bool>("transpose_b");
          ForEachHeldChoice(choices, matrices.window, [&](int64_t choice, int64_t start) {
            const double* x = RowOfChoice(call.operand(0), choices, choice);
            for (int64_t o = 0; o < out; ++o) {
              for (int64_t i = 0; i < in; ++i) {
                call.result()[choice * out + o] +=
                    x[i] * matrices[start + (transpose ? o * in + i : i * out + o)];
              }
            }
          });
        },
    .gradient =
        [](GradientCall& call) {
          const Tensor x = call.operand(0);
          const Tensor matrices = Cast(call.operand(1), x.dtype());
          const Tensor choices = call.operand(2);
          const Tensor dy = call.incoming();
          const bool transpose = call.node().attr<bool>("transpose_b");
          call.Give(0, [&] {
            return SumTo(GroupedMatMul(dy, matrices, choices, !transpose), x.shape());
          });
          call.Give(1, [&] {
            return Cast(
                GroupedWeightGrad(transpose ? dy : x, transpose ? x : dy, choices, matrices.dim(0)),
                call.operand(1).dtype());
          });
        },
    .flops = [](const Node& node, Shapes in,
                Shapes) { return GroupedFlops(in[2], in[1], node.operand(1)->shape()[0]); },
    .narrowing = Narrowing::kAlways,
    .grouped_product = true,
});

// For each expert, the sum of the outer products of a's and b's rows, over the choices of it.
const OpWithAddend kGroupedWeightGrad({
    .name = "grouped_matmul_weight_grad",
    .min_operands = 3,
    .attributes = {Required<int64_t>("experts"), WideResult()},
    .infer = [](const Node& node) -> ResultTypes {
      WEFT_RETURN_IF_ERROR(ExpectFloat(node, 0));
      for (const int operand : {0, 1}) WEFT_RETURN_IF_ERROR(ExpectRowsOfChoices(node, operand));
      return Types{{ResultDType(node),
                    {node.attr<int64_t>("experts"), node.operand(0)->shape().back(),
                     node.operand(1)->shape().back()}}};
    },
    .reference =
        [](ReferenceCall& call) {
          const Literal& choices = call.operand(2);
          Literal& sums = call.result();
          const int64_t columns = sums.shape()[2];
          ForEachHeldChoice(choices, sums.window, [&](int64_t choice, int64_t start) {
            const double* a = RowOfChoice(call.operand(0), choices, choice);
            const double* b = RowOfChoice(call.operand(1), choices, choice);
            for (int64_t i = 0; i < sums.shape()[1] * columns; ++i)
              sums[start + i] += a[i / columns] * b[i % columns];
          });
        },
    .gradient =
        [](GradientCall& call) {
          const Tensor incoming = Cast(call.incoming(), call.operand(0).dtype());
          for (const int side : {0, 1}) {
            call.Give(side, [&] {
              return SumTo(GroupedMatMul(call.operand(1 - side), incoming, call.operand(2),
                                         /*transpose=*/side == 0),
                           call.operand(side).shape());
            });
          }
        },
    .flops = [](const Node& node, Shapes in,
                Shapes out) { return GroupedFlops(in[2], out[0], node.attr<int64_t>("experts")); },
    .narrowing = Narrowing::kAlways,
    .grouped_product = true,
});

}  // namespace
}  // namespace weft::autograd

namespace weft {

Tensor GroupedMatMul(Tensor x, Tensor matrices, Tensor choices, bool transpose) {
  return x.builder().Op("grouped_matmul", {x, matrices, choices}, {{"transpose_b", transpose}});
}

}  // namespace weft
