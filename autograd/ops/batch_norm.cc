// Batch norm of x[..., channels], where all that has only the channels is f32:
//
//   batch_norm(x, weight, bias)                -> y, mean, rstd
//   batch_norm(x, weight, bias, running mean, running variance)
//                                              -> y, mean, rstd, and the two new running values
//
// It has no kernel and no sharding rule. After differentiation it is decomposed into passes over x,
// with sums between them, and sharding completes those sums over ranks and microbatches as it does
// any other. Each pass is an op, so that it reads a bf16 x and still computes in f32:
//
//   batch_norm_squares(x, mean)                          the sum of (x - mean)^2 over the rows
//   batch_norm_apply(x, mean, scale, bias)               (x - mean) * scale + bias
//   batch_norm_products(dy, x, mean)                     the sum of dy * (x - mean) over the rows
//   batch_norm_grad(dy, x, mean, scale, slope, offset)   dy * scale - (x - mean) * slope - offset
#include <array>
#include <limits>
#include <numeric>

#include "autograd/ops/convolution.h"
#include "autograd/ops/support.h"

namespace weft::autograd {
namespace {

Tensor SumOfRows(Tensor x) { return Sum(x, AxisRange(0, x.rank() - 1)); }

double CountRows(ShapeView x) { return UncheckedCount(x.first(x.size() - 1)); }

// The first `activations` operands have one shape, and the others a number for each channel.
// Returns the type of those.
absl::StatusOr<TensorType> CheckChannels(const Node& node, int activations) {
  const Value& x = *node.operand(0);
  WEFT_RETURN_IF_ERROR(ExpectFloat(node, 0));
  if (x.rank() < 2) return InvalidArgument("it takes a batch and channels");
  TensorType channels = F32({x.shape().back()});
  for (int i = 1; i < node.num_operands(); ++i) {
    WEFT_RETURN_IF_ERROR(ExpectFloat(node, i));
    const TensorType activation = {node.operand(i)->dtype(), x.shape()};
    WEFT_RETURN_IF_ERROR(ExpectType(node, i, i < activations ? activation : channels));
  }
  return channels;
}

struct BatchNormPass {
  std::string name;
  int activations;
  int per_channel;
  bool sums_rows;
  Tensor (*term)(Operands);
};

OpRegistration RegisterPass(const BatchNormPass& pass) {
  OpDef op = {
      .name = pass.name,
      .min_operands = pass.activations + pass.per_channel,
      .infer = [=](const Node& node) -> ResultTypes {
        WEFT_ASSIGN_OR_RETURN(const TensorType channels, CheckChannels(node, pass.activations));
        return pass.sums_rows ? Types{channels} : SameAsFirst(node);
      },
      .decompose = InFloat32([=](Builder&, const Node&, Operands in) {
        return Tensors{pass.sums_rows ? SumOfRows(pass.term(in)) : pass.term(in)};
      }),
      .wide_operands = std::vector<int>(pass.per_channel),
      .elementwise = !pass.sums_rows,
  };
  std::iota(op.wide_operands.begin(), op.wide_operands.end(), pass.activations);
  // A gradient that is f32, as it is before a mean, needs no f32 copy of x.
  if (pass.activations == 2) op.any_width_operands = {0, 1};
  if (pass.sums_rows) {
    op.row_form = [shared = op.wide_operands](const Node& node) {
      return RowForm{
          .row_axes = node.operand(0)->rank() - 1, .sums_rows = true, .shared_operands = shared};
    };
  } else {
    op.overwrites = Overwrites({0});
  }
  return OpRegistration(std::move(op));
}

Tensor Squared(Tensor x) { return x * x; }

const std::array kBatchNormPasses = {
    RegisterPass(
        {"batch_norm_squares", 1, 1, true, [](Operands x) { return Squared(x[0] - x[1]); }}),
    RegisterPass(
        {"batch_norm_apply", 1, 3, false, [](Operands x) { return (x[0] - x[1]) * x[2] + x[3]; }}),
    RegisterPass(
        {"batch_norm_products", 2, 1, true, [](Operands x) { return x[0] * (x[1] - x[2]); }}),
    RegisterPass({"batch_norm_grad", 2, 4, false,
                  [](Operands x) { return x[0] * x[3] - (x[1] - x[2]) * x[4] - x[5]; }}),
};

bool HasRunningStatistics(const Node& node) { return node.num_operands() == 5; }

bool UsesBatchStatistics(const Node& node) {
  return node.attr<bool>(kTraining) || !HasRunningStatistics(node);
}

ResultTypes InferBatchNorm(const Node& node) {
  if (node.num_operands() == 4) return InvalidArgument("it needs both running statistics");
  WEFT_ASSIGN_OR_RETURN(const TensorType channels, CheckChannels(node, 1));
  if (UsesBatchStatistics(node) && CountRows(node.operand(0)->shape()) < 2)
    return InvalidArgument("it needs more than one value for each channel");
  Types types(node.num_operands(), channels);
  types[0] = node.operand(0)->type();
  return types;
}

Tensors DecomposeBatchNorm(Builder& builder, const Node& node, Operands in) {
  const Tensor x = in[0];
  const double rows = CountRows(x.shape());
  Tensors running(in.begin() + 3, in.end());
  const bool from_batch = UsesBatchStatistics(node);
  const Tensor mean = from_batch ? SumOfRows(Cast(x, DType::kF32)) / rows : running[0];
  // A second pass, since the mean of the squares less the square of the mean loses digits.
  const Tensor variance =
      from_batch ? builder.Op("batch_norm_squares", {x, mean}) / rows : running[1];
  const Tensor rstd = Rsqrt(variance + node.attr<double>("eps"));
  Tensors results = {builder.Op("batch_norm_apply", {x, mean, rstd * in[1], in[2]}), mean, rstd};
  if (from_batch && !running.empty()) {
    const double momentum = node.attr<double>("momentum");
    // A step that is not finite is skipped, and must leave no NaN here for all later ones.
    const Tensor is_finite =
        Less(variance, ScalarLike(variance, std::numeric_limits<double>::infinity()));
    const auto moved = [&](Tensor old, Tensor now) {
      return Where(is_finite, old * (1 - momentum) + now * momentum, old);
    };
    running = {moved(running[0], mean), moved(running[1], variance * (rows / (rows - 1)))};
  }
  results.insert(results.end(), running.begin(), running.end());
  return results;
}

void BatchNormGradient(GradientCall& call) {
  const bool from_batch = UsesBatchStatistics(call.node());
  if (!from_batch && (call.wanted(3) || call.wanted(4))) return call.UseDecomposition();
  Builder& builder = call.builder();
  const Tensor dy = call.incoming();
  const Tensor x = call.operand(0);
  const Tensor mean = call.result(1);
  const Tensor rstd = call.result(2);
  const Tensor d_bias = SumOfRows(Cast(dy, DType::kF32));
  const Tensor d_weight = builder.Op("batch_norm_products", {dy, x, mean}) * rstd;
  call.Give(1, [&] { return d_weight; });
  call.Give(2, [&] { return d_bias; });
  call.Give(0, [&] {
    const Tensor scale = rstd * call.operand(1);
    if (!from_batch)
      return builder.Op("batch_norm_apply", {dy, ZerosLike(mean), scale, ZerosLike(mean)});
    // Every row also acts on the others, through the variance and through the mean.
    const Tensor share = scale / CountRows(x.shape());
    return builder.Op("batch_norm_grad",
                      {dy, x, mean, scale, d_weight * rstd * share, d_bias * share});
  });
}

const OpRegistration kBatchNorm({
    .name = "batch_norm",
    .min_operands = 3,
    .max_operands = 5,
    .attributes = {Required<double>("eps"), {"momentum", 0.1}, {std::string(kTraining), true}},
    .infer = InferBatchNorm,
    .decompose = DecomposeBatchNorm,
    .gradient = BatchNormGradient,
});

const OpRegistration kIfTraining({
    .name = "if_training",
    .min_operands = 2,
    .attributes = {{std::string(kTraining), true}},
    .infer = SameTypes,
    .decompose = [](Builder&, const Node& node,
                    Operands x) { return Tensors{x[node.attr<bool>(kTraining) ? 0 : 1]}; },
});

}  // namespace
}  // namespace weft::autograd

namespace weft {

Tensor IfTraining(Tensor in_training, Tensor in_evaluation) {
  return in_training.builder().Op("if_training", {in_training, in_evaluation});
}

BatchNormResults BatchNorm(Tensor x, Tensor weight, Tensor bias, const RunningStatistics& running,
                           const BatchNormOptions& options) {
  Builder& builder = x.builder();
  if (!weight) weight = Constant(builder, F32({x.dim(-1)}), {1});
  std::vector<Tensor> results = builder.MultiOp(
      "batch_norm", {x, weight, autograd::OrZeros(bias, weight), running.mean, running.variance},
      {{"eps", options.eps},
       {"momentum", options.momentum},
       {std::string(kTraining), options.training}},
      5);
  results.resize(5);
  return {results[0], options.training ? RunningStatistics{results[3], results[4]} : running,
          results[1], results[2]};
}

}  // namespace weft
