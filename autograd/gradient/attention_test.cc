// What attention's masks mean, by hand. The op cases check their gradients.
#include "autograd/ops/attention.h"

#include <cmath>
#include <limits>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "autograd/analysis/cost_model.h"
#include "autograd/gradient/gradient.h"
#include "autograd/ops/ops.h"
#include "autograd/reference/interpreter.h"
#include "autograd/testing/status_matchers.h"
#include "autograd/text/text.h"

namespace weft::autograd {
namespace {

// Four tokens whose dot products are all 0, so each query gives the mean of the values that it
// sees.
class AttentionMasks : public ::testing::Test {
 protected:
  Tensor Attend(const AttentionOptions& options) { return Attention(q_, k_, v_, {}, options); }
  Tensor Ints(const Shape& shape, const std::vector<double>& values) {
    return Constant(builder_, I32(shape), values);
  }
  void ExpectValues(Tensor x, const std::vector<double>& expected) {
    EXPECT_THAT(ValuesOf(x), ::testing::Pointwise(::testing::DoubleNear(1e-6), expected));
  }
  std::vector<double> ValuesOf(Tensor x) {
    graph_.RemoveOutputs([](const OutputRole&) { return true; });
    builder_.Output("x", x);
    EXPECT_OK(builder_.status());
    return Interpret(graph_, {}).value().outputs["x"].data;
  }
  MaskKind KindOf(const AttentionOptions& options) {
    return AttentionMask::Of(*Attend(options).value()->producer()).kind();
  }

  Graph graph_;
  Builder builder_{&graph_};
  Tensor q_ = Constant(builder_, F32({1, 4, 1, 1, 1}), {0});
  Tensor k_ = Constant(builder_, F32({1, 4, 1, 1}), {0});
  Tensor v_ = Constant(builder_, F32({1, 4, 1, 1}), {6, 12, 24, 48});
};

TEST_F(AttentionMasks, BoundTheKeysThatEachQuerySees) {
  ExpectValues(Attend({}), {6, 9, 14, 22.5});
  ExpectValues(Attend({.causal = false}), {22.5, 22.5, 22.5, 22.5});
  ExpectValues(Attend({.window = 2}), {6, 9, 18, 36});
  ExpectValues(Attend({.causal = false, .window = 2}), {9, 14, 28, 36});
  ExpectValues(Attend({.first_keys = Ints({1, 4}, {0, 0, 2, 2})}), {6, 9, 24, 36});
  ExpectValues(Attend({.last_keys = Ints({1, 1}, {2}), .causal = false}), {14, 14, 14, 14});
  ExpectValues(Attend({.last_keys = Ints({1, 4}, {1, 1, 2, 3}), .causal = false}),
               {9, 9, 14, 22.5});
  ExpectValues(Attend({.key_positions = Ints({4}, {3, 2, 1, 0})}), {48, 36, 28, 22.5});
}

TEST_F(AttentionMasks, TheBiasIsAddedAfterTheCap) {
  q_ = q_ + 1;
  k_ = Constant(builder_, k_.type(), {1000, 0, 0, 0});
  // The first key's weight is 2 and the second's 4.
  const Tensor bias = Constant(builder_, F32({4}), {0, std::log(4), 0, 0});
  ExpectValues(Attend({.soft_cap = std::log(2), .bias = bias}), {6, 10, 12, 16.5});
}

TEST_F(AttentionMasks, AQueryThatSeesNoKeyGivesZerosAndNoGradient) {
  const Tensor bias =
      Constant(builder_, F32({4}), {-std::numeric_limits<double>::infinity(), 0, 0, 0});
  const Tensor out = Attend({.last_keys = Ints({1, 4}, {3, -1, 3, 1}), .bias = bias});
  ExpectValues(out, {0, 0, 18, 12});
  const std::vector<Tensor> gradients = Gradients(Sum(out), {q_, v_, bias});
  ExpectValues(gradients[0], {0, 0, 0, 0});
  ExpectValues(gradients[1], {0, 1.5, 0.5, 0});
  ExpectValues(gradients[2], {0, -3, 3, 0});
}

TEST_F(AttentionMasks, AHugeFiniteBiasOnAllOfAQuerysKeysGivesSoftmaxsGradient) {
  for (const double huge : {-1e9, -3e38}) {
    // The first two queries see only padding.
    const Tensor out = Attend({.bias = Constant(builder_, F32({4}), {huge, huge, 0, 0})});
    ExpectValues(out, {6, 9, 24, 36});
    ExpectValues(Gradients(Sum(out), {v_})[0], {1.5, 0.5, 1.5, 0.5});
  }
}

TEST_F(AttentionMasks, DropoutFollowsTheKeysWhenTheyAreReordered) {
  const Tensor bits = Ints({1, 4, 1, 1}, {11, 22, 33, 44});
  const auto dropped = [&](Tensor v, const std::vector<double>& key_positions) {
    return builder_.Op("attention", {q_, k_, v, Iota(builder_, 4), bits, Ints({4}, key_positions)},
                       {{"scale", 1.0}, {"dropout", 0.5}, {"with", "row_bits,key_positions"}});
  };
  const std::vector<double> in_order = ValuesOf(dropped(v_, {0, 1, 2, 3}));
  EXPECT_NE(in_order, ValuesOf(Attend({})));
  ExpectValues(dropped(Constant(builder_, v_.type(), {6, 48, 12, 24}), {0, 3, 1, 2}), in_order);
}

TEST_F(AttentionMasks, HaveAKind) {
  const Tensor bound = Ints({1, 4}, {0});
  EXPECT_EQ(KindOf({.dropout = 0.1}), MaskKind::kCausal);
  EXPECT_EQ(KindOf({.first_keys = bound}), MaskKind::kPacked);
  EXPECT_EQ(KindOf({.first_keys = bound, .window = 2}), MaskKind::kWindow);
  EXPECT_EQ(KindOf({.causal = false}), MaskKind::kNone);
  EXPECT_EQ(KindOf({.last_keys = bound}), MaskKind::kGeneral);
}

absl::StatusOr<std::unique_ptr<Graph>> ParseAttention(std::string_view rest) {
  return ParseGraph(absl::StrCat(R"(
      %q = input : f32[1,1000,1,1,1]
      %k = input : f32[1,1000,1,1]
      %at = input : i32[1000]
      %bound = input : i32[1,1000]
      %bias = input : f32[1,1,1,1000,1]
      %out, %lse = attention %q, %k, %k, %at)",
                                 rest));
}

TEST(AttentionOp, FlopsFollowTheMask) {
  const auto keys_seen = [](std::string_view attributes) {
    return Flops(
               ParseAttention(absl::StrCat(" (scale=1", attributes, ")")).value()->nodes().back()) /
           4000;
  };
  EXPECT_EQ(keys_seen(""), 500);
  EXPECT_EQ(keys_seen(", causal=false"), 1000);
  EXPECT_EQ(keys_seen(", window=100"), 95);
  EXPECT_EQ(keys_seen(", window=100, causal=false"), 190);
  EXPECT_EQ(keys_seen(", window=5000"), 500);
}

TEST(AttentionOp, SaysWhatIsWrongWithAMask) {
  for (const char* with : {"lats_keys", "first_keys,last_keys", "last_keys,last_keys"}) {
    EXPECT_THAT(ParseAttention(absl::StrCat(", %bound (scale=1, with=\"", with, "\")")),
                FailsWith("`with` must name the 1 operands"));
  }
  EXPECT_THAT(ParseAttention(R"(, %bound, %bound (scale=1, with="last_keys,first_keys"))"),
              FailsWith("in the order"));
  EXPECT_THAT(ParseAttention(", %bias (scale=1, with=bias)"),
              FailsWith("the bias must be f32[1,1,1,1000,1000]"));
  EXPECT_THAT(ParseAttention(" (scale=1, window=-1)"), FailsWith("the window must be from 0"));
  EXPECT_THAT(ParseAttention(" (scale=1, soft_cap=-1)"), FailsWith("the soft cap must be"));
  EXPECT_THAT(ParseAttention(", %bound (scale=1, dropout=0.1)"), FailsWith("the random words"));
}

}  // namespace
}  // namespace weft::autograd
