// Softmax, and the losses built on it.
//
// Cross entropy is `softmax_stats(logits, targets) -> lse, picked` and a few ops on rows. Both
// statistics combine across a split vocabulary, so the logits never have to be gathered.
#include <cmath>

#include "autograd/ops/huge_masks.h"
#include "autograd/ops/support.h"

namespace weft::autograd {
namespace {

constexpr IndexOperand kTargets = {.operand = 1, .axis = -1, .negative_is_ignored = true};

// Checks (scores[rows..., classes], targets[rows...]) and returns the type of a value per row.
absl::StatusOr<TensorType> CheckRows(const Node& node) {
  TensorType rows = node.operand(0)->type();
  WEFT_RETURN_IF_ERROR(ExpectFloat(node, 0));
  if (rows.rank() == 0) return InvalidArgument("the scores have no class axis");
  rows.shape.pop_back();
  WEFT_RETURN_IF_ERROR(ExpectType(node, 1, I32(rows.shape)));
  return rows;
}

Tensor IsTarget(Tensor scores, Tensor targets) {
  return Equal(Iota(scores.builder(), scores.dim(-1)), Unsqueeze(targets, -1));
}

Tensor Picked(Tensor scores, Tensor targets) {
  return Sum(WhereOrZero(IsTarget(scores, targets), scores), {-1});
}

Tensor IsScored(Tensor targets) { return LessEqual(ScalarLike(targets, 0), targets); }

Tensor CountOf(Tensor scored, DType dtype) { return Cast(Sum(Cast(scored, DType::kI32)), dtype); }

// A batch that scores nothing has loss 0 and no gradient, rather than NaN.
Tensor MeanOver(Tensor total, Tensor count) { return total / Maximum(count, ScalarLike(count, 1)); }

// Visits each logit with its row, and whether it is that row's target.
void ForEachLogit(const ReferenceCall& call,
                  absl::FunctionRef<void(int64_t at, int64_t row, bool is_target)> visit) {
  const Window& window = call.operand(0).window;
  const int64_t classes = window.shape.back();
  for (int64_t at = 0; at < window.size(); ++at) {
    const auto label = static_cast<double>(window.offset.back() + at % classes);
    visit(at, at / classes, label == call.operand(1)[at / classes]);
  }
}

const OpRegistration kSoftmax({
    .name = "softmax",
    .min_operands = 1,
    .attributes = {Required<int64_t>("axis")},
    .infer = [](const Node& node) -> ResultTypes {
      WEFT_RETURN_IF_ERROR(CheckAxis(node.attr<int64_t>("axis"), node.operand(0)->rank()).status());
      return SameFloats(node);
    },
    .decompose = InFloat32([](Builder&, const Node& node, Operands x) {
      const int64_t axis = node.attr<int64_t>("axis");
      const Tensor powers = Exp(x[0] - StopGradient(Max(x[0], {axis}, true)));
      return Tensors{powers / Sum(powers, {axis}, true)};
    }),
    .gradient = ToFirstOperand([](GradientCall& call) {
      const Tensor y = call.result();
      const Tensor dy = call.incoming();
      return y * (dy - Sum(dy * y, {call.node().attr<int64_t>("axis")}, true));
    }),
    .row_form = [](const Node& node) -> std::optional<RowForm> {
      const int rank = node.operand(0)->rank();
      if (rank < 2 || WrapAxis(node.attr<int64_t>("axis"), rank) != rank - 1) return std::nullopt;
      return RowForm{.row_axes = rank - 1};
    },
});

const OpRegistration kSoftmaxStats({
    .name = "softmax_stats",
    .min_operands = 2,
    .infer = [](const Node& node) -> ResultTypes {
      WEFT_ASSIGN_OR_RETURN(const TensorType rows, CheckRows(node));
      return Types(2, F32(rows.shape));
    },
    .reference =
        [](ReferenceCall& call) {
          const Literal& logits = call.operand(0);
          Literal& lse = call.result(0);
          lse.data.assign(lse.size(), ReductionIdentity(Reduction::kLogSumExp));
          ForEachLogit(call, [&](int64_t at, int64_t row, bool is_target) {
            lse[row] = Combine(Reduction::kLogSumExp, lse[row], logits[at]);
            if (is_target) call.result(1)[row] = logits[at];
          });
        },
    .decompose = InFloat32([](Builder&, const Node&, Operands x) {
      return Tensors{LogSumExp(x[0], {-1}), Picked(x[0], x[1])};
    }),
    .gradient = ToFirstOperand([](GradientCall& call) {
      const Tensor lse = call.result(0);
      return call.builder().Op("softmax_stats_grad",
                               {call.operand(0), call.operand(1), lse,
                                OrZeros(call.incoming(0), lse), OrZeros(call.incoming(1), lse)});
    }),
    .gradient_results = 2,
    .flops = [](const Node&, Shapes in, Shapes) { return static_cast<double>(NumElements(in[0])); },
    .narrowing = Narrowing::kWithOperands,
    .index = kTargets,
    .reads_logits = true,
});

// (logits, targets, lse, d_lse, d_picked) -> d_logits
const OpRegistration kSoftmaxStatsGrad({
    .name = "softmax_stats_grad",
    .min_operands = 5,
    .attributes = {{"row_multiple", 1}},
    .infer = [](const Node& node) -> ResultTypes {
      WEFT_ASSIGN_OR_RETURN(const TensorType rows, CheckRows(node));
      for (const int i : {2, 3, 4}) WEFT_RETURN_IF_ERROR(ExpectType(node, i, F32(rows.shape)));
      return SameAsFirst(node);
    },
    .reference =
        [](ReferenceCall& call) {
          ForEachLogit(call, [&](int64_t at, int64_t row, bool is_target) {
            const double probability = std::exp(call.operand(0)[at] - call.operand(2)[row]);
            call.result()[at] =
                probability * call.operand(3)[row] + (is_target ? call.operand(4)[row] : 0);
          });
        },
    .decompose = InFloat32([](Builder&, const Node&, Operands x) -> Tensors {
      return {Exp(x[0] - Unsqueeze(x[2], -1)) * Unsqueeze(x[3], -1) +
              WhereOrZero(IsTarget(x[0], x[1]), Unsqueeze(x[4], -1))};
    }),
    .overwrites = Overwrites({0}),
    .wide_operands = {2, 3, 4},
    .reads_logits = true,
});

// (log_probabilities, targets) -> the summed loss, the number of scored targets
const OpRegistration kNllLoss({
    .name = "nll_loss",
    .min_operands = 2,
    .infer = [](const Node& node) -> ResultTypes {
      WEFT_ASSIGN_OR_RETURN(const TensorType rows, CheckRows(node));
      return Types(2, {rows.dtype, {}});
    },
    .decompose = [](Builder&, const Node&, Operands x) -> Tensors {
      return {-Sum(Picked(x[0], x[1])), CountOf(IsScored(x[1]), x[0].dtype())};
    },
    .gradient =
        [](GradientCall& call) {
          if (!call.incoming(0)) return;
          call.Give(0, [&] {
            return call.builder().Op("nll_loss_grad",
                                     {call.operand(0), call.operand(1), call.incoming(0)});
          });
        },
    .gradient_results = 2,
    .index = kTargets,
});

// (log_probabilities, targets, the summed loss's gradient) -> the log probabilities' gradient
const OpRegistration kNllLossGrad({
    .name = "nll_loss_grad",
    .min_operands = 3,
    .infer = [](const Node& node) -> ResultTypes {
      WEFT_ASSIGN_OR_RETURN(const TensorType rows, CheckRows(node));
      WEFT_RETURN_IF_ERROR(ExpectType(node, 2, {rows.dtype, {}}));
      return SameAsFirst(node);
    },
    .decompose = [](Builder&, const Node&,
                    Operands x) { return Tensors{WhereOrZero(IsTarget(x[0], x[1]), -x[2])}; },
});

}  // namespace
}  // namespace weft::autograd

namespace weft {

Tensor Softmax(Tensor x, int64_t axis) { return x.builder().Op("softmax", {x}, {{"axis", axis}}); }

Tensor LogSoftmax(Tensor x, int64_t axis) {
  const Tensor shifted = autograd::ShiftedIfMasked(x, axis);
  return shifted - LogSumExp(shifted, {axis}, true);
}

Tensor NllLoss(Tensor log_probabilities, Tensor targets) {
  const std::vector<Tensor> sums =
      targets.builder().MultiOp("nll_loss", {log_probabilities, targets}, {}, 2);
  return autograd::MeanOver(sums[0], StopGradient(sums[1]));
}

Tensor CrossEntropy(Tensor logits, Tensor targets) {
  // A scalar has no axis to shift along, and the op has the better error for it.
  if (logits.rank() > 0) logits = autograd::ShiftedIfMasked(logits, -1);
  const std::vector<Tensor> stats =
      logits.builder().MultiOp("softmax_stats", {logits, targets}, {}, 2);
  const Tensor scored = autograd::IsScored(targets);
  return autograd::MeanOver(Sum(WhereOrZero(scored, stats[0] - stats[1])),
                            autograd::CountOf(scored, DType::kF32));
}

}  // namespace weft
