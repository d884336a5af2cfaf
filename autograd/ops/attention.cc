#include "autograd/ops/attention.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <limits>
#include <string>
#include <string_view>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "autograd/ir/collectives.h"
#include "autograd/ops/attention_bounds.h"
#include "autograd/ops/huge_masks.h"
#include "autograd/ops/support.h"

namespace weft::autograd {
namespace {

constexpr int kForwardPositions = 3;  // The index of the operand.
constexpr int kBackwardPositions = 6;

struct OptionalOperand {
  std::string_view name;
  int AttentionMask::* index;
};

constexpr std::array<OptionalOperand, 5> kOptionalOperands = {{
    {"first_keys", &AttentionMask::first_keys},
    {"row_bits", &AttentionMask::row_bits},
    {"last_keys", &AttentionMask::last_keys},
    {"key_positions", &AttentionMask::key_positions},
    {"bias", &AttentionMask::bias},
}};

absl::Status CheckMaskForm(const Node& node, const AttentionMask& mask) {
  const auto& with = node.attr<std::string>("with");
  const int optional = node.num_operands() - node.op().min_operands;
  if (!with.empty() &&
      (with != mask.OperandNames() || std::ranges::count(with, ',') + 1 != optional)) {
    return InvalidArgument("`with` must name the ", optional, " operands after the positions, in ",
                           "the order first_keys,row_bits,last_keys,key_positions,bias");
  }
  if (mask.window < 0 || mask.window > AttentionMask::kLargestWindow)
    return InvalidArgument("the window must be from 0 to ", AttentionMask::kLargestWindow);
  if (mask.soft_cap != 0 && !(mask.soft_cap >= std::numeric_limits<float>::min() &&
                              mask.soft_cap <= std::numeric_limits<float>::max()))
    return InvalidArgument("the soft cap must be a positive float32, or 0 for none");
  WEFT_RETURN_IF_ERROR(ExpectRate(node));
  if (node.attr<double>(kDropoutRate) > 0 && !AttentionMask::Has(mask.row_bits))
    return InvalidArgument("dropout needs the random words");
  return absl::OkStatus();
}

absl::Status CheckBias(const Value& bias, const Shape& scores) {
  const auto broadcasts = [](int64_t from, int64_t to) { return from == to || from == 1; };
  if (bias.dtype() == DType::kF32 && std::ranges::equal(bias.shape(), scores, broadcasts) &&
      bias.shape().back() == scores.back())
    return absl::OkStatus();
  return InvalidArgument("the bias must be ", F32(scores).ToString(),
                         ", which is [batch, key head, ",
                         "group, query, key], or have 1 for extents other than the last");
}

// Checks the mask for queries of this type, and returns the types of out and lse.
ResultTypes CheckMask(const Node& node, const TensorType& q, int64_t keys) {
  const AttentionMask mask = AttentionMask::Of(node);
  WEFT_RETURN_IF_ERROR(ExpectFloat(node, 0));
  WEFT_RETURN_IF_ERROR(CheckMaskForm(node, mask));
  const Shape& s = q.shape;
  const Shape rows = {s[0], s[1], s[2], s[3]};
  const std::pair<int, TensorType> expected[] = {{mask.positions, I32({s[1]})},
                                                 {mask.first_keys, I32({s[0], s[1]})},
                                                 {mask.row_bits, I32(rows)},
                                                 {mask.last_keys, I32({s[0], s[1]})},
                                                 {mask.key_positions, I32({keys})}};
  for (const auto& [operand, type] : expected) {
    if (AttentionMask::Has(operand)) WEFT_RETURN_IF_ERROR(ExpectType(node, operand, type));
  }
  if (AttentionMask::Has(mask.bias))
    WEFT_RETURN_IF_ERROR(CheckBias(*node.operand(mask.bias), {s[0], s[2], s[3], s[1], keys}));
  return Types{q, F32(rows)};
}

ResultTypes CheckAttention(const Node& node) {
  const Value& q = *node.operand(0);
  if (q.rank() != 5 || node.operand(1)->rank() != 4) {
    return InvalidArgument("q must be [batch, query, key head, group, lane], and k and v [batch, ",
                           "key, key head, lane]");
  }
  const Shape& s = q.shape();
  const int64_t keys = node.operand(1)->shape()[1];
  for (const int i : {1, 2})
    WEFT_RETURN_IF_ERROR(ExpectType(node, i, {q.dtype(), {s[0], keys, s[2], s[4]}}));
  return CheckMask(node, q.type(), keys);
}

ResultTypes CheckQkvAttention(const Node& node) {
  const Shape& s = node.operand(0)->shape();
  if (s.size() != 5 || s[2] != 3)
    return InvalidArgument("qkv must be [batch, position, 3, head, lane]");
  return CheckMask(node, {node.operand(0)->dtype(), {s[0], s[1], s[3], 1, s[4]}}, s[1]);
}

// The operands before the positions are out, lse and d_out.
absl::Status CheckAttentionGrad(const Node& node,
                                ResultTypes (*check)(const Node&) = CheckAttention) {
  WEFT_ASSIGN_OR_RETURN(const Types forward, check(node));
  const int out = AttentionMask::Of(node).positions - 3;
  for (const int i : {0, 1, 2}) WEFT_RETURN_IF_ERROR(ExpectType(node, out + i, forward[i % 2]));
  return absl::OkStatus();
}

// Products batch over the leading axes, so the decompositions put the key head before the position.
// Each of these two permutations is its own inverse.
Tensor HeadsFirst(Tensor x) { return Transpose(x, Join({0, 2, 1}, AxisRange(3, x.rank()))); }
Tensor SwapGroupAndQuery(Tensor bias) { return Transpose(bias, {0, 1, 3, 2, 4}); }

// Everything here is [B, Hk, Tq, G, Tk], or broadcasts to that.
class Scores {
 public:
  Scores(const Node& node, Operands in)
      : mask_(AttentionMask::Of(node)),
        scale_(node.attr<double>("scale")),
        rate_(node.attr<double>(kDropoutRate)) {
    Builder& builder = in[0].builder();
    const Tensor keys = KeyPositions(mask_, in);
    for (const Tensor holds : BoundConditions(mask_, in, keys, /*query_axis=*/2)) Require(holds);
    if (rate_ > 0) {
      kept_ = builder.Op("dropout_keeps", {Unsqueeze(HeadsFirst(in[mask_.row_bits]), -1), keys},
                         {{std::string(kDropoutRate), rate_}});
    }
    scores_ =
        Product(HeadsFirst(in[0]), HeadsFirst(in[1]), {.batch = 2, .transpose_b = true}) * scale_;
    if (mask_.soft_cap > 0) {
      tanh_ = Tanh(scores_ / mask_.soft_cap);
      scores_ = tanh_ * mask_.soft_cap;
    }
    if (AttentionMask::Has(mask_.bias)) {
      const Tensor bias = SwapGroupAndQuery(in[mask_.bias]);
      Require(Not(Equal(bias, MinusInfinity())));
      scores_ = scores_ + bias;
    }
  }

  // Rows that see no key go round the log-sum-exp, whose gradient would be NaN for them.
  Tensor RowLogSumExp() const {
    const Tensor scores = Masked(scores_);
    const Tensor sees = Not(Equal(Max(scores, {-1}), MinusInfinity()));
    return Where(sees, LogSumExp(WhereOrZero(Unsqueeze(sees, -1), scores), {-1}), MinusInfinity());
  }
  Tensor Probabilities(Tensor lse) const { return Exp(Masked(scores_ - Unsqueeze(lse, -1))); }
  // Like the forward kernels it divides by the sum, which is not 1 if a huge bias has rounded lse.
  Tensor Softmax(Tensor lse) const {
    const Tensor p = Probabilities(lse);
    const Tensor sum = Sum(p, {-1}, true);
    return p / Where(Equal(sum, ScalarLike(sum, 0)), ScalarLike(sum, 1), sum);
  }
  Tensor Dropped(Tensor x) const { return kept_ ? WhereOrZero(kept_, x / (1 - rate_)) : x; }

  // The gradient of the scores, from their probabilities and the operands of attention_grad.
  Tensor Gradient(Tensor p, Operands in) const {
    const Tensor d_out = HeadsFirst(in[5]);
    const Tensor dp = Dropped(Product(d_out, HeadsFirst(in[2]), {.batch = 2, .transpose_b = true}));
    return p * (dp - Sum(d_out * HeadsFirst(in[3]), {-1}, true));
  }
  Tensor GradientOfProducts(Tensor d_scores) const {
    return (tanh_ ? d_scores * (1 - (tanh_ * tanh_)) : d_scores) * scale_;
  }

 private:
  void Require(Tensor condition) { visible_ = visible_ ? And(visible_, condition) : condition; }

  Tensor MinusInfinity() const {
    return ScalarLike(scores_, -std::numeric_limits<double>::infinity());
  }
  Tensor Masked(Tensor x) const { return visible_ ? Where(visible_, x, MinusInfinity()) : x; }

  AttentionMask mask_;
  double scale_;
  double rate_;
  Tensor scores_;
  Tensor visible_, kept_, tanh_;  // Each may be absent.
};

// Gives `op` what the three ops share. It does as much arithmetic as `products` matrix products
// over the scores that the mask leaves.
OpRegistration AttentionOp(int positions, int products, OpDef op, bool one_qkv = false) {
  op.min_operands = positions + 1;
  op.max_operands = op.min_operands + static_cast<int>(kOptionalOperands.size());
  op.attributes.insert(op.attributes.begin(), {Required<double>("scale"),
                                               {std::string(kDropoutRate), 0.0},
                                               {"causal", true},
                                               {"window", int64_t{0}},
                                               {"soft_cap", 0.0},
                                               {"with", std::string()},
                                               {std::string(kKeysSeen), 0.0}});
  op.flops = [=](const Node& node, Shapes in, Shapes) {
    const double stated = node.attr<double>(kKeysSeen);
    return 2.0 * products * static_cast<double>(NumElements(in[0])) / (one_qkv ? 3 : 1) *
           (stated > 0 ? stated : AttentionMask::Of(node).MeanKeysSeen(in[one_qkv ? 0 : 1][1]));
  };
  // The bias is the only one of these that holds floats.
  for (int i = op.min_operands; i < op.max_operands; ++i) op.wide_operands.push_back(i);
  op.narrowing = Narrowing::kAlways;
  op.causal_axis = 1;
  return OpRegistration(std::move(op));
}

void DifferentiateAttention(GradientCall& call) {
  Builder& builder = call.builder();
  const Node& node = call.node();
  Tensors operands = builder.Wrap(node.operands());
  operands.insert(operands.begin() + kForwardPositions,
                  {call.result(0), call.result(1), call.incoming()});
  // The bias's comes first, so that attention_grad is the last to read what it overwrites.
  if (const int bias = AttentionMask::Of(node).bias; AttentionMask::Has(bias))
    call.Give(bias, [&] { return builder.Op("attention_bias_grad", operands, node.attributes()); });
  const Tensors all = builder.MultiOp("attention_grad", operands, node.attributes(), 3);
  for (const int i : {0, 1, 2}) call.Give(i, [&] { return all[i]; });
}

const OpRegistration kAttention =
    AttentionOp(kForwardPositions, /*products=*/2,
                {
                    .name = "attention",
                    .infer = CheckAttention,
                    .decompose = InFloat32([](Builder&, const Node& node, Operands in) -> Tensors {
                      const Scores scores(node, in);
                      const Tensor lse = scores.RowLogSumExp();
                      const Tensor out = Product(scores.Dropped(scores.Softmax(lse)),
                                                 HeadsFirst(in[2]), {.batch = 2});
                      return {HeadsFirst(out), HeadsFirst(lse)};
                    }),
                    .gradient = DifferentiateAttention,
                });

const OpRegistration kAttentionGrad = AttentionOp(
    kBackwardPositions, /*products=*/5,
    {
        .name = "attention_grad",
        // Whether the gradients may take the memory of q, k and v. A GPU would have to copy them
        // there.
        .attributes = {{"in_place", true}},
        .infer = [](const Node& node) -> ResultTypes {
          WEFT_RETURN_IF_ERROR(CheckAttentionGrad(node));
          return Types{node.operand(0)->type(), node.operand(1)->type(), node.operand(2)->type()};
        },
        .decompose = InFloat32([](Builder&, const Node& node, Operands in) -> Tensors {
          const Scores scores(node, in);
          const Tensor p = scores.Probabilities(HeadsFirst(in[4]));
          const Tensor ds = scores.GradientOfProducts(scores.Gradient(p, in));
          const ProductSpec over_queries = {.batch = 2, .contract = 2, .transpose_a = true};
          return {HeadsFirst(Product(ds, HeadsFirst(in[1]), {.batch = 2})),
                  HeadsFirst(Product(ds, HeadsFirst(in[0]), over_queries)),
                  HeadsFirst(Product(scores.Dropped(p), HeadsFirst(in[5]), over_queries))};
        }),
        .overwrites =
            [](const Node& node, int result) {
              return node.attr<bool>("in_place") ? std::vector{result} : std::vector<int>();
            },
        .wide_operands = {4},
    });

// An op of its own, because a bias is made from weights, whose gradients a pipeline may put off.
const OpRegistration kAttentionBiasGrad = AttentionOp(
    kBackwardPositions, /*products=*/2,
    {
        .name = "attention_bias_grad",
        .infer = [](const Node& node) -> ResultTypes {
          WEFT_RETURN_IF_ERROR(CheckAttentionGrad(node));
          const int bias = AttentionMask::Of(node).bias;
          if (!AttentionMask::Has(bias)) return InvalidArgument("it needs a bias");
          return Types{node.operand(bias)->type()};
        },
        .decompose = InFloat32([](Builder&, const Node& node, Operands in) -> Tensors {
          const Scores scores(node, in);
          const Tensor ds = scores.Gradient(scores.Probabilities(HeadsFirst(in[4])), in);
          return {SumTo(SwapGroupAndQuery(ds), in[AttentionMask::Of(node).bias].shape())};
        }),
        .wide_operands = {4},
    });

// Each out may be f32 or bf16, so that a running result can stay wide until the last merge.
const OpRegistration kMergeAttention({
    .name = "merge_attention",
    .min_operands = 4,
    .attributes = {{std::string(kNarrowResult), false}},
    .infer = [](const Node& node) -> ResultTypes {
      const ShapeView shape = node.operand(0)->shape();
      if (shape.empty()) return InvalidArgument("a scalar has no rows");
      const TensorType lse = F32(shape.first(shape.size() - 1));
      for (const int i : {0, 2}) {
        WEFT_RETURN_IF_ERROR(ExpectFloat(node, i));
        WEFT_RETURN_IF_ERROR(
            ExpectType(node, i, {node.operand(i)->dtype(), node.operand(0)->shape()}));
        WEFT_RETURN_IF_ERROR(ExpectType(node, i + 1, lse));
      }
      const DType dtype = node.attr<bool>(kNarrowResult) ? DType::kBF16 : DType::kF32;
      return Types{{dtype, node.operand(0)->shape()}, lse};
    },
    .decompose = InFloat32([](Builder& builder, const Node&, Operands in) -> Tensors {
      const Tensor lse = builder.Op("log_add_exp", {in[1], in[3]});
      // A row that sees no key in either set must get weights of 0, and not NaN.
      const Tensor finite = Maximum(lse, ScalarLike(lse, std::numeric_limits<float>::lowest()));
      const auto weighted = [&](int i) { return in[i] * Unsqueeze(Exp(in[i + 1] - finite), -1); };
      return {weighted(0) + weighted(2), lse};
    }),
});

// Two more ops take q, k and v as one tensor, [B, T, 3, H, D], in their place. A GPU makes them of
// a `split` and its readers, and then copies nothing.
//
//   qkv_attention(qkv, positions, optional...) -> out, lse
//   qkv_attention_grad(qkv, out, lse, d_out, positions, optional...) -> d_qkv

// Runs the op that takes the three apart.
Tensors OnSplitQkv(std::string_view op, int results, Builder& builder, const Node& node,
                   Operands in) {
  Tensors operands = {Unsqueeze(Select(in[0], 2, 0), 3), Select(in[0], 2, 1), Select(in[0], 2, 2)};
  operands.insert(operands.end(), in.begin() + 1, in.end());
  return builder.MultiOp(op, operands, node.attributes(), results);
}

const OpRegistration kQkvAttention =
    AttentionOp(kForwardPositions - 2, /*products=*/2,
                {.name = "qkv_attention",
                 .infer = CheckQkvAttention,
                 .decompose = std::bind_front(OnSplitQkv, "attention", 2)},
                /*one_qkv=*/true);

const OpRegistration kQkvAttentionGrad =
    AttentionOp(kBackwardPositions - 2, /*products=*/5,
                {
                    .name = "qkv_attention_grad",
                    .infer = [](const Node& node) -> ResultTypes {
                      WEFT_RETURN_IF_ERROR(CheckAttentionGrad(node, CheckQkvAttention));
                      return SameAsFirst(node);
                    },
                    .decompose = [](Builder& builder, const Node& node, Operands in) -> Tensors {
                      const Tensors d = OnSplitQkv("attention_grad", 3, builder, node, in);
                      return {Stack({Reshape(d[0], d[1].shape()), d[1], d[2]}, 2)};
                    },
                    .wide_operands = {2},
                },
                /*one_qkv=*/true);

}  // namespace

bool IsAttention(const Node& node) { return node.op().causal_axis && node.HasAttribute("with"); }

bool IsIota(const Value& positions) {
  const Node* producer = positions.producer();
  if (producer == nullptr || IsZigzag(*producer)) return false;
  if (producer->Is("iota")) return true;
  // Other copies could reorder or round it.
  const bool moves = producer->op().collective || IsWait(*producer) || producer->Is("assemble");
  return moves && IsIota(*producer->operand(positions.index()));
}

AttentionMask AttentionMask::Of(const Node& node) {
  AttentionMask mask = {.causal = node.attr<bool>("causal"),
                        .window = node.attr<int64_t>("window"),
                        .soft_cap = node.attr<double>("soft_cap"),
                        .positions = node.op().min_operands - 1};
  const auto& with = node.attr<std::string>("with");
  const std::vector<std::string_view> names = absl::StrSplit(with, ',');
  int next = mask.positions + 1;
  for (const auto& [name, index] : kOptionalOperands) {
    if (next < node.num_operands() && (with.empty() || std::ranges::count(names, name) > 0))
      mask.*index = next++;
  }
  return mask;
}

MaskKind AttentionMask::kind() const {
  if (window > 0) return MaskKind::kWindow;
  if (Has(last_keys)) return MaskKind::kGeneral;
  if (Has(first_keys)) return causal ? MaskKind::kPacked : MaskKind::kGeneral;
  return causal ? MaskKind::kCausal : MaskKind::kNone;
}

std::string AttentionMask::OperandNames() const {
  std::vector<std::string_view> names;
  for (const auto& [name, index] : kOptionalOperands) {
    if (Has(this->*index)) names.push_back(name);
  }
  return absl::StrJoin(names, ",");
}

double AttentionMask::MeanKeysSeen(int64_t keys, double last_share) const {
  if (keys == 0 || last_share == 0) return 0;
  const auto length = static_cast<double>(keys);
  const auto reach = static_cast<double>(window > 0 ? std::min(window, keys) : keys);
  // How many keys the first x queries see behind them in all: a triangle, and then a band.
  const auto behind = [&](double x) { return x < reach ? x * x / 2 : reach * (x - (reach / 2)); };
  const double queries = last_share * length;
  const double ahead = causal ? 0 : behind(queries);
  return (behind(length) - behind(length - queries) + ahead) / queries;
}

Tensor UnguardedAttention(Tensor q, Tensor k, Tensor v, Tensor positions,
                          const AttentionOptions& options) {
  Builder& builder = q.builder();
  const Shape tokens = {q.dim(0), q.dim(1)};
  const auto for_each_query = [&](Tensor bound) {
    return !bound || bound.shape() == tokens ? bound : BroadcastTo(bound, tokens);
  };
  Tensor bias = options.bias;
  if (bias && bias.rank() < 5) bias = Reshape(bias, Join(Shape(5 - bias.rank(), 1), bias.shape()));
  if (bias && bias.dtype() == DType::kBF16) bias = Cast(bias, DType::kF32);
  const std::array optional = {
      for_each_query(options.first_keys),
      options.dropout != 0 ? RandomBits(builder, Join(tokens, {q.dim(2), q.dim(3)})) : Tensor(),
      for_each_query(options.last_keys), options.key_positions, bias};

  std::vector<Tensor> operands = {q, k, v, positions ? positions : Iota(builder, q.dim(1))};
  std::vector<std::string_view> names;
  for (size_t i = 0; i < optional.size(); ++i) {
    if (!optional[i]) continue;
    operands.push_back(optional[i]);
    names.push_back(kOptionalOperands[i].name);
  }
  return builder.Op("attention", operands,
                    {{"scale", options.scale},
                     {std::string(kDropoutRate), options.dropout},
                     {"causal", options.causal},
                     {"window", options.window},
                     {"soft_cap", options.soft_cap},
                     {"with", absl::StrJoin(names, ",")}});
}

}  // namespace weft::autograd

namespace weft {

Tensor Attention(Tensor q, Tensor k, Tensor v, Tensor positions, const AttentionOptions& options) {
  const Tensor out = autograd::UnguardedAttention(q, k, v, positions, options);
  if (out.value() == nullptr) return out;
  Node* unguarded = out.value()->producer();
  const std::vector<Tensor> guarded = autograd::GuardHugeBias(q.builder(), *unguarded);
  if (guarded.empty()) return out;
  q.builder().graph().Erase(unguarded);
  return guarded[0];
}

}  // namespace weft
