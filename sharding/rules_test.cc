// What each rule accepts or suggests.
#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "autograd/ops/foreach.h"
#include "autograd/testing/meaning.h"
#include "autograd/testing/status_matchers.h"
#include "sharding/apply_rule.h"

namespace weft::sharding {
namespace {

// The layouts in which `line` runs, on inputs %0, %1, ... of the given types.
std::string Answer(const std::vector<std::string>& types, std::string_view line) {
  std::string text = "mesh [a=2, b=2]\n";
  for (size_t i = 0; i < types.size(); ++i)
    absl::StrAppend(&text, "%", i, " = input : ", types[i], "\n");
  const auto graph = autograd::MustParse(absl::StrCat(text, line));
  const Node& node = graph->nodes().back();
  const auto layouts = [&](absl::Span<Value* const> values) {
    std::vector<Layout> given;
    for (const Value* value : values)
      given.push_back(value->layout().value_or(Layout::Unknown(graph->mesh(), value->rank())));
    return given;
  };
  const NodeLayouts answer = ApplyRule(node, {layouts(node.operands()), layouts(node.results())});
  const auto format = [](std::string* out, const Layout& layout) { *out += layout.ToString(); };
  return absl::StrCat(absl::StrJoin(answer.operands, " ", format), " -> ",
                      absl::StrJoin(answer.results, " ", format));
}

TEST(ForEach, EachPositionKeepsItsOwnLayout) {
  EXPECT_EQ(Answer({"f32[4,4]<a, _>", "f32[4]<a*b>"}, "%x, %y = foreach_sqrt %0, %1 (length=2)"),
            "<a, _> <a*b> -> <a, _> <a*b>");
}

TEST(ForEach, LaterListsFollowTheFirst) {
  EXPECT_EQ(Answer({"f32[4,4]<a, _>", "f32[4,4]<_, a>"}, "%y = foreach_add %0, %1 (length=1)"),
            "<a, _> <a, _> -> <a, _>");
  EXPECT_EQ(
      Answer({"f32[4]<b>", "f32[4]<_>", "f32[4]<_>"}, "%y = foreach_addcdiv %0, %1, %2 (length=1)"),
      "<b> <b> <b> -> <b>");
}

TEST(ForEach, APartialSumPassesOnlyThroughWhatIsLinear) {
  const std::vector<std::string> partial = {"f32[4]<_ | sum a>"};
  EXPECT_EQ(Answer(partial, "%y = foreach_mul_scalar %0 (length=1, scalar=0)"),
            "<_ | sum a> -> <_ | sum a>");
  for (const char* op : {"add_scalar", "sub_scalar", "sqrt", "reciprocal", "scalar_pow"}) {
    EXPECT_EQ(Answer(partial, absl::StrCat("%y = foreach_", op, " %0 (length=1)")), "<_> -> <_>")
        << op;
  }
  EXPECT_EQ(Answer(partial, "%y = foreach_mul %0, %0 (length=1)"),
            "<_ | sum a> <_> -> <_ | sum a>");
  EXPECT_EQ(Answer({"f32[4]<_ | max a>"}, "%y = foreach_neg %0 (length=1)"), "<_> -> <_>");
}

TEST(ForEach, RefusesListsOfUnequalLength) {
  Graph graph;
  Builder builder(&graph);
  const Tensor x = builder.Input("x", F32({2}));
  ForEach("add", {{x, x, x}, {x}});
  EXPECT_THAT(builder.status(), FailsWith("foreach_add: its lists differ in length"));
}

TEST(Adam, GradientsAndStateFollowTheParameter) {
  EXPECT_EQ(Answer({"f32[]", "i32[]", "f32[4]<a>", "f32[4]<_ | sum a>", "f32[4]"},
                   "%p, %m, %v, %top = adamw %0, %0, %1, %2, %3, %4, %4, %4 (beta1=0.9, beta2=0.9, "
                   "eps=1, amsgrad=true)"),
            "<> <> <> <a> <a> <a> <a> <a> -> <a> <a> <a> <a>");
}

TEST(NllLoss, IsPartialOnlyWhereItsRowsAreSplit) {
  constexpr std::string_view kLoss = "%loss, %count = nll_loss %0, %1";
  EXPECT_EQ(Answer({"f32[8,5]<_, _>", "i32[8]<b>"}, kLoss), "<b, _> <b> -> <| sum b> <| sum b>");
  EXPECT_EQ(Answer({"f32[8,5]<_, _>", "i32[8]<_>"}, kLoss), "<_, _> <_> -> <> <>");
  EXPECT_EQ(Answer({"f32[8,5]<a, _>", "i32[8]", "f32[]"}, "%y = nll_loss_grad %0, %1, %2"),
            "<a, _> <a> <> -> <a, _>");
}

TEST(Stack, ShiftsLaterAxesAndTakesNegativeOnes) {
  EXPECT_EQ(Answer({"f32[4,4]<a, b>", "f32[4,4]<_, _>"}, "%y = stack %0, %1 (axis=-2)"),
            "<a, b> <a, b> -> <a, _, b>");
}

TEST(Select, GathersOnlyTheAxisThatItPicksFrom) {
  EXPECT_EQ(Answer({"f32[4,4,4]<_, a, b>"}, "%y = select %0 (axis=-2, index=1)"),
            "<_, _, b> -> <_, b>");
}

TEST(LayerNorm, KeepsTheNormalisedAxesAndItsWeightsWhole) {
  EXPECT_EQ(Answer({"f32[4,4,4]<a, _, b>", "f32[4]<b>"},
                   "%y, %mean, %rstd = layer_norm %0, %1, %1 (eps=1)"),
            "<a, _, _> <_> <_> -> <a, _, _> <a, _> <a, _>");
}

TEST(LayerNorm, ItsWeightsGradientIsPartialOnlyOverAxesThatSplitRows) {
  const std::vector<std::string> saved = {"f32[4,4,4]<_, b, _>", "f32[4,4,4]", "f32[4,4]",
                                          "f32[4]"};
  EXPECT_EQ(Answer(saved, "%y = layer_norm_weight_grad %0, %1, %2, %2"),
            "<_, b, _> <_, b, _> <_, b> <_, b> -> <_ | sum b>");
  EXPECT_EQ(Answer(saved, "%y = layer_norm_grad %0, %1, %2, %2, %3"),
            "<_, b, _> <_, b, _> <_, b> <_, b> <_> -> <_, b, _>");
}

TEST(SliceScatter, SplitsItsAxisOnlyIfItOverwritesAllOfIt) {
  EXPECT_EQ(
      Answer({"f32[4,4]<a, b>", "f32[4,2]"}, "%y = slice_scatter %0, %1 (axis=1, begin=0, end=2)"),
      "<a, _> <a, _> -> <a, _>");
  EXPECT_EQ(
      Answer({"f32[4,4]<a, b>", "f32[4,4]"}, "%y = slice_scatter %0, %1 (axis=1, begin=0, end=99)"),
      "<a, b> <a, b> -> <a, b>");
}

TEST(Conflicts, TheSmallerTensorGivesWay) {
  constexpr std::string_view kProduct = "%y = matmul %0, %1";
  EXPECT_EQ(Answer({"f32[999,8]<a, _>", "f32[8,4]<_, a>"}, kProduct), "<a, _> <_, _> -> <a, _>");
  EXPECT_EQ(Answer({"f32[4,8]<a, _>", "f32[8,999]<_, a>"}, kProduct), "<_, _> <_, a> -> <_, a>");
}

TEST(Rules, RunBackwards) {
  EXPECT_EQ(
      Answer({"f32[4,6]", "f32[8,6]"}, "%y = matmul %0, %1 (transpose_b=true) : f32[4,8]<a, b>"),
      "<a, _> <b, _> -> <a, b>");
  EXPECT_EQ(Answer({"f32[4,6]"}, "%y = reshape %0 (shape=[12,2]) : f32[12,2]<a*b, _>"),
            "<a*b, _> -> <a*b, _>");
  EXPECT_EQ(Answer({"f32[2,12]"}, "%y = reshape %0 (shape=[12,2]) : f32[12,2]<a*b, _>"),
            "<a, _> -> <a, _>");
}

}  // namespace
}  // namespace weft::sharding
