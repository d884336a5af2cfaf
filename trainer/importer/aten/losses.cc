// The common losses.
#include <cmath>
#include <numbers>
#include <vector>

#include "autograd/ops/huge_masks.h"
#include "autograd/ops/indexing.h"
#include "autograd/ops/ops.h"
#include "autograd/ops/shapes.h"
#include "trainer/importer/aten/call.h"
#include "trainer/importer/aten/support.h"

namespace weft::trainer {
namespace {

enum class LossReduction : uint8_t { kNone, kMean, kSum };

LossReduction ReductionOf(AtenCall& c) {
  return static_cast<LossReduction>(std::clamp<int64_t>(c.Int("reduction", 1), 0, 2));
}

Tensor ReducedLoss(AtenCall& c, Tensor terms) {
  const LossReduction reduction = ReductionOf(c);
  if (reduction == LossReduction::kNone) return terms;
  return reduction == LossReduction::kSum ? Sum(terms) : Mean(terms);
}

// PyTorch has the classes on axis 1, and Weft on the last.
Tensor ClassesLast(Tensor x) {
  return x.rank() <= 2 ? x : Transpose(x, MovingAxis(x.rank(), 1, x.rank() - 1));
}

Tensor CrossEntropyOfProbabilities(AtenCall& c, Tensor logits, double smoothing) {
  c.Ignore({"ignore_index"});
  Tensor shares = ClassesLast(c.Float("target"));
  if (smoothing != 0)
    shares = shares * (1 - smoothing) + smoothing / static_cast<double>(logits.dim(-1));
  if (c.Has("weight")) shares = shares * c.Float("weight");
  return ReducedLoss(c, -Sum(shares * LogSoftmax(logits, -1), {-1}));
}

// The loss, and the total weight of the targets. A batch that scores nothing has loss 0, not NaN.
std::vector<Tensor> ClassLoss(AtenCall& c, bool takes_logits) {
  Tensor scores = ClassesLast(c.Float());
  const double smoothing = c.Number("label_smoothing", 0);
  if (IsFloat(c.TypeOf("target"))) return {CrossEntropyOfProbabilities(c, scores, smoothing)};

  // Weft's loss ignores every negative target. -100 is allowed whatever `ignore_index` is, because
  // Weft's own text data uses it for tokens that are not scored.
  const double ignored = c.Number("ignore_index", -100);
  Tensor targets = c.Indices(c.As(DType::kI32, "target"), scores.dim(-1), {ignored, -100});
  if (ignored >= 0) targets = Where(IsEqualTo(targets, ignored), ScalarLike(targets, -1), targets);
  const Tensor weight = c.Optional("weight");
  const LossReduction reduction = ReductionOf(c);
  if (takes_logits && !weight && smoothing == 0 && reduction == LossReduction::kMean)
    return {CrossEntropy(scores, targets)};

  if (takes_logits) scores = autograd::ShiftedIfMasked(scores, -1);
  const std::vector<Tensor> stats = c.builder().MultiOp("softmax_stats", {scores, targets}, {}, 2);
  const Tensor is_scored = IsAbove(targets, -1);
  const Tensor shares =
      weight ? WhereOrZero(is_scored, Embedding(weight, WhereOrZero(is_scored, targets)))
             : Cast(is_scored, DType::kF32);
  Tensor terms = takes_logits ? stats[0] - stats[1] : -stats[1];
  if (weight) terms = terms * shares;
  if (smoothing != 0) {
    const Tensor surprises = Unsqueeze(stats[0], -1) - scores;
    terms =
        terms * (1 - smoothing) + Mean(weight ? surprises * weight : surprises, {-1}) * smoothing;
  }
  terms = WhereOrZero(is_scored, terms);
  const Tensor total = Sum(shares);
  if (reduction != LossReduction::kMean) return {ReducedLoss(c, terms), total};
  return {Sum(terms) / Where(IsEqualTo(total, 0), ScalarLike(total, 1), total), total};
}

Tensor ErrorOf(AtenCall& c) {
  const Tensor predicted = c.Float();
  return predicted - c.Float("target");
}

// Quadratic up to `knee`, and from there on linear with slope 1.
Tensor SmoothAbs(Tensor x, double knee) {
  const Tensor size = Abs(x);
  if (knee == 0) return size;
  const Tensor linear = size - (knee / 2);
  const Tensor quadratic = x * x * (0.5 / knee);
  return Where(IsBelow(size, knee), quadratic, linear);
}

Tensor Weighted(AtenCall& c, Tensor terms) {
  return ReducedLoss(c, c.Has("weight") ? terms * c.Float("weight") : terms);
}

Tensor BinaryCrossEntropy(AtenCall& c) {
  // PyTorch keeps each logarithm at -100 or above.
  const auto bounded_log = [](Tensor p) {
    const Tensor is_zero = LessEqual(p, ScalarLike(p, std::exp(-100.0)));
    const Tensor log = Log(Where(is_zero, ScalarLike(p, 1), p));
    return Where(is_zero, ScalarLike(p, -100), log);
  };
  const Tensor p = c.Float();
  const Tensor target = c.Float("target");
  const Tensor if_false = (target - 1) * bounded_log(1 - p);
  return Weighted(c, if_false - target * bounded_log(p));
}

Tensor BinaryCrossEntropyOfLogits(AtenCall& c) {
  const Tensor x = c.Float();
  const Tensor target = c.Float("target");
  Tensor softened = Softplus(-x);
  if (c.Has("pos_weight")) softened = softened * ((c.Float("pos_weight") - 1) * target + 1);
  return Weighted(c, (1 - target) * x + softened);
}

Tensor Divergence(AtenCall& c) {
  const Tensor target = c.Float("target");
  if (c.Flag("log_target")) {
    const Tensor log_ratio = target - c.Float();
    return ReducedLoss(c, Exp(target) * log_ratio);
  }
  const Tensor cross = target * c.Float();
  return ReducedLoss(c, XLogY(target, target) - cross);
}

Tensor CosineEmbeddingLoss(AtenCall& c) {
  const Tensor a = c.Float();
  const Tensor b = c.Float("input2");
  const auto squared = [](Tensor x) { return Sum(x * x, {-1}) + 1e-12; };
  const Tensor of_a = squared(a);
  const Tensor scale = Rsqrt(of_a * squared(b));
  const Tensor cosine = Sum(a * b, {-1}) * scale;
  const Tensor target = c.Float("target");
  const Tensor apart = WhereOrZero(IsEqualTo(target, -1), Relu(cosine - c.Number("margin", 0)));
  return ReducedLoss(c, apart + WhereOrZero(IsEqualTo(target, 1), 1 - cosine));
}

Tensor TripletLoss(AtenCall& c) {
  const auto distance = [&](std::string_view from, std::string_view to) {
    const Tensor start = c.Float(from);
    return VectorNorm(start - c.Float(to) + c.Number("eps", 1e-6), c.Number("p", 2), {-1}, false);
  };
  Tensor far = distance("anchor", "negative");
  if (c.Flag("swap")) far = Minimum(far, distance("positive", "negative"));
  return ReducedLoss(c, Relu(distance("anchor", "positive") - far + c.Number("margin", 1)));
}

Tensor HingeLoss(AtenCall& c) {
  const Tensor x = c.Float();
  const Tensor target = c.Float("target");
  const Tensor shortfall = Relu(c.Number("margin", 1) - x);
  const Tensor apart = WhereOrZero(Not(IsEqualTo(target, 1)), shortfall);
  return ReducedLoss(c, apart + WhereOrZero(Not(IsEqualTo(target, -1)), x));
}

Tensor MultiMarginLoss(AtenCall& c) {
  const Tensor targets = Reshape(c.Get("target"), {NumElements(c.Get("target").shape()), 1});
  const Tensor x = Reshape(c.Float(), {targets.dim(0), -1});
  const Tensor excess =
      Relu(x - Gather(x, c.Indices(targets, x.dim(1)), 1) + c.Number("margin", 1));
  Tensor terms = Raised(excess, c.Number("p", 1));
  terms = WhereOrZero(Not(Equal(IotaAlong(x, 1), targets)), terms);
  if (c.Has("weight")) terms = terms * Take(c.Float("weight"), targets, 0);
  return Reshape(ReducedLoss(c, Mean(terms, {1})), c.ResultType().shape);
}

Tensor PoissonLoss(AtenCall& c) {
  const Tensor x = c.Float();
  const Tensor target = c.Float("target");
  const double eps = c.Number("eps");
  const Tensor rate = c.Flag("log_input") ? Exp(x) : x;
  Tensor terms = rate - target * (c.Flag("log_input") ? x : Log(x + eps));
  if (c.Flag("full")) {
    // Stirling's approximation of log(target!).
    const Tensor is_large = IsAbove(target, 1);
    const Tensor n = Where(is_large, target, ScalarLike(target, 1));
    const Tensor log_root = Log(n * (2 * std::numbers::pi)) * 0.5;
    terms = terms + WhereOrZero(is_large, n * (Log(n) - 1) + log_root);
  }
  return ReducedLoss(c, terms);
}

const AtenOps kLosses({
    {"cross_entropy_loss", [](AtenCall& c) { return ClassLoss(c, /*takes_logits=*/true); }},
    {"nll_loss nll_loss_nd nll_loss2d nll_loss_forward nll_loss2d_forward",
     [](AtenCall& c) { return ClassLoss(c, /*takes_logits=*/false); }},
    {"mse_loss", [](AtenCall& c) { return ReducedLoss(c, Raised(ErrorOf(c), 2)); }},
    {"l1_loss", [](AtenCall& c) { return ReducedLoss(c, Abs(ErrorOf(c))); }},
    {"smooth_l1_loss",
     [](AtenCall& c) { return ReducedLoss(c, SmoothAbs(ErrorOf(c), c.Number("beta", 1))); }},
    {"huber_loss",
     [](AtenCall& c) {
       const double delta = c.Number("delta", 1);
       return ReducedLoss(c, Scaled(SmoothAbs(ErrorOf(c), delta), delta));
     }},
    {"binary_cross_entropy", BinaryCrossEntropy},
    {"binary_cross_entropy_with_logits", BinaryCrossEntropyOfLogits},
    {"kl_div", Divergence},
    {"soft_margin_loss",
     [](AtenCall& c) { return ReducedLoss(c, Softplus(-(c.Float() * c.Float("target")))); }},
    {"margin_ranking_loss",
     [](AtenCall& c) {
       const Tensor gap = c.Float("input2") - c.Float();
       return ReducedLoss(c, Relu(gap * c.Float("target") + c.Number("margin", 0)));
     }},
    {"hinge_embedding_loss", HingeLoss},
    {"multi_margin_loss", MultiMarginLoss},
    {"poisson_nll_loss", PoissonLoss},
    {"cosine_embedding_loss", CosineEmbeddingLoss},
    {"triplet_margin_loss", TripletLoss},
});

}  // namespace
}  // namespace weft::trainer
