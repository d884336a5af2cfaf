#include <cmath>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "autograd/gradient/optimizer.h"
#include "autograd/passes/cleanup.h"
#include "autograd/passes/decompose.h"
#include "autograd/testing/meaning.h"
#include "autograd/testing/op_cases.h"
#include "autograd/testing/random_graph.h"
#include "autograd/testing/status_matchers.h"
#include "autograd/text/text.h"
#include "sharding/completion.h"
#include "sharding/partition.h"
#include "sharding/reshard.h"
#include "sharding/rules/rule.h"

namespace weft::sharding {
namespace {

using ::testing::DoubleNear;
using ::testing::ElementsAre;

absl::Status LowerAndShard(Graph& graph) {
  return autograd::RunKeepingMeaning(
      {DecomposePass([](const Node& node) { return HasShardingRule(node.op()); }), DeadCodePass(),
       DataParallelPass(), CompletionPass(), PartitionPass()},
      graph);
}

std::string Collectives(const Graph& graph) {
  std::vector<std::string> names;
  for (const Node& node : graph.nodes()) {
    if (node.op().collective) names.push_back(node.op().name);
  }
  return absl::StrJoin(names, " ");
}

std::vector<double> ShardAndRun(std::string_view text, const Literals& inputs = {}) {
  const auto graph = autograd::MustParse(text);
  EXPECT_OK(LowerAndShard(*graph));
  return Interpret(*graph, inputs).value().outputs.at("y").data;
}

TEST(Rules, EveryOpHasOneOrARegionToInline) {
  for (const autograd::OpCase& op_case : autograd::OpCases()) {
    if (op_case.name.starts_with("merged_")) continue;  // These ops are made after sharding.
    const auto graph = op_case.Build();
    for (const Node& node : graph->nodes()) {
      if (node.HasAttribute("training")) continue;  // It is decomposed once that is known.
      EXPECT_TRUE(HasShardingRule(node.op()) || !node.regions().empty()) << node.op().name;
    }
  }
}

TEST(Property, EveryOpIsRightUnderRandomMarks) {
  for (const autograd::OpCase& op_case : autograd::OpCases()) {
    for (int seed = 0; seed < autograd::NumDraws(600) / 30; ++seed) {
      autograd::Dice dice(seed + StableHash(op_case.name));
      const auto graph = op_case.Build();
      graph->set_mesh(autograd::RandomMesh(dice));
      autograd::MarkAtRandom(dice, *graph, 2,
                             {.unknown_axes = true, .partial = true, .sub_meshes = seed % 4 == 0});
      const std::string before = ToText(*graph);
      ASSERT_OK(LowerAndShard(*graph)) << before << "became\n" << ToText(*graph);
    }
  }
}

TEST(Property, RandomTrainingStepsEqualOneDevice) {
  for (int seed = 0; seed < autograd::NumDraws(600); ++seed) {
    autograd::Dice dice(seed);
    const auto graph = autograd::RandomModel(dice, autograd::RandomMesh(dice));
    autograd::MarkAtRandom(
        dice, *graph, dice.Pick(std::array{2, 5, 12}),
        {.unknown_axes = true, .partial = seed % 3 == 0, .sub_meshes = seed % 4 == 0});
    const std::string before = ToText(*graph);
    ASSERT_OK(AddTrainingStep(*graph, {.optimizer = AdamW{.weight_decay = 0.1}, .clip_norm = 1}));
    ASSERT_OK(LowerAndShard(*graph)) << "seed " << seed << "\n"
                                     << before << "became\n"
                                     << ToText(*graph);
  }
}

// No axis divides evenly, and with 3 key heads over 4 ranks one shard is empty.
TEST(Property, AttentionWithEveryMaskOperandTrainsAlikeUnderDpCpAndTp) {
  for (const char* mesh : {"[dp=2, cp=2, tp=2]", "[dp=1, cp=3, tp=4]"}) {
    for (const char* bias : {"3,3,2,5,5", "1,3,2,5,5", "1,3,2,1,5", "3,1,1,5,5", "1,1,1,1,5"}) {
      const auto graph = autograd::MustParse(
          absl::StrCat("mesh ", mesh, "\n%bias = parameter : f32[", bias, R"(]
          %q = parameter : f32[3,5,3,2,2]<dp, cp, tp, _, _>
          %k = parameter : f32[3,5,3,2]<dp, cp, tp, _>
          %v = parameter : f32[3,5,3,2]<dp, cp, tp, _>
          %at = iota (size=5)
          %first = constant (values=[0,0,0,3,3, 0,1,1,1,1, 0,0,0,0,0], shape=[3,5], dtype=i32)
          %last = constant (values=[2,2,2,4,4, 0,3,3,3,-1, 4,4,4,4,4], shape=[3,5], dtype=i32)
          %keys = constant (values=[0,4,1,3,2], shape=[5], dtype=i32)
          %key = constant (values=[1,2,3], shape=[3], dtype=i32)
          %bits = random_bits %key (shape=[3,5,3,2], stream=0)
          %out, %lse = attention %q, %k, %v, %at, %first, %bits, %last, %keys, %bias )",
                       R"((scale=0.7, dropout=0.3, causal=false, window=3, soft_cap=2)
          %loss = sum_squares %out
          output loss = %loss)"));
      ASSERT_OK(AddTrainingStep(*graph, {.clip_norm = 1}));
      ASSERT_OK(LowerAndShard(*graph)) << ToText(*graph);
      for (const Node& node : graph->nodes()) {
        if (!node.op().causal_axis) continue;
        // Each rank has only its own share of the scores.
        EXPECT_EQ(node.operand(0)->layout(), graph->FindInput("q")->layout()) << node.Describe();
      }
    }
  }
}

TEST(Property, CompletionLeavesMarksAlone) {
  for (int seed = 0; seed < 100; ++seed) {
    autograd::Dice dice(seed);
    const auto graph = autograd::RandomModel(dice, Mesh({{"dp", 2}, {"tp", 4}}));
    ASSERT_OK(RunPasses(
        {DecomposePass([](const Node& node) { return HasShardingRule(node.op()); })}, *graph));
    autograd::MarkAtRandom(dice, *graph, 3, {.partial = true});
    std::vector<std::pair<const Value*, Layout>> marks;
    graph->ForEachValue([&](const Value& value) {
      if (value.layout()) marks.emplace_back(&value, *value.layout());
    });
    ASSERT_OK(RunPasses({CompletionPass()}, *graph));
    for (const auto& [value, mark] : marks) EXPECT_EQ(value->layout(), mark);
  }
}

TEST(Reshard, TakesTheDirectWay) {
  const Mesh mesh({{"a", 2}, {"b", 2}});
  const auto steps = [&](std::string_view from, std::string_view to) {
    return absl::StrJoin(PlanReshard(*ParseLayout(from, mesh), *ParseLayout(to, mesh)), " ",
                         [](std::string* out, const ReshardStep& step) { *out += step.op; });
  };
  EXPECT_EQ(steps("_, _", "a, b"), "assemble");
  EXPECT_EQ(steps("a*b, _", "_, _"), "all_gather");
  EXPECT_EQ(steps("a, _", "_, a"), "all_to_all");
  EXPECT_EQ(steps("_, _ | sum a", "a, _"), "reduce_scatter");
  EXPECT_EQ(steps("_, _ | sum a", "_, b"), "assemble all_reduce");
  EXPECT_EQ(steps("_, _ | max a", "_, _ | sum a"), "all_reduce to_partial");
}

TEST(Partition, DataParallelismReducesEachGradientAndTheLossOnce) {
  const auto graph = autograd::MustParse(R"(
    mesh [dp=3]
    %x = input : f32[8,4]
    %w = parameter : f32[4,4]
    %v = parameter : f32[4,4]
    %a = matmul %x, %w
    %b = matmul %a, %v
    %c = matmul %b, %w
    %loss = sum_squares %c
    output loss = %loss)");
  ASSERT_OK(AddTrainingStep(*graph, {.clip_norm = 1}));
  ASSERT_OK(LowerAndShard(*graph));
  EXPECT_EQ(Collectives(*graph), "all_reduce all_reduce all_reduce");
}

TEST(Partition, OneMarkGivesATensorParallelMlp) {
  const auto graph = autograd::MustParse(R"(
    mesh [tp=2]
    %x = input : f32[8,4]<_, _>
    %up = parameter : f32[4,16]<_, tp>
    %down = parameter : f32[16,4]
    %bias = parameter : f32[4]
    %h = matmul %x, %up
    %g = gelu %h
    %o = matmul %g, %down
    %y = add %o, %bias
    output y = %y)");
  ASSERT_OK(LowerAndShard(*graph));
  EXPECT_EQ(graph->FindInput("down")->layout()->ToString(), "<tp, _>");
  EXPECT_EQ(Collectives(*graph), "all_reduce");
}

TEST(Uneven, AMeanCountsElementsNotRanks) {
  const auto mean = [](const std::vector<double>& x) {
    return ShardAndRun(
        absl::StrCat("mesh [a=2]\n%x = input : f32[", x.size(),
                     "]<a>\n%s = reduce_sum %x (axes=[0])\n", "%n = constant (values=[", x.size(),
                     "])\n%y = div %s, %n\noutput y = %y"),
        {{"x", Literal({std::ssize(x)}, x)}});
  };
  EXPECT_THAT(mean({1, 2, 3, 4, 10}), ElementsAre(4));
  EXPECT_THAT(mean({7}), ElementsAre(7));
}

TEST(Uneven, ASplitVocabularyHasNoPadding) {
  EXPECT_THAT(ShardAndRun(R"(
    mesh [tp=2]
    %logits = constant (values=[0], shape=[1,11]) : f32[1,11]<_, tp>
    %target = constant (values=[10], shape=[1], dtype=i32)
    %lse, %picked = softmax_stats %logits, %target
    %y = sub %lse, %picked
    output y = %y)"),
              ElementsAre(DoubleNear(std::log(11), 1e-12)));
}

TEST(PendingSums, AScalarIsAddedOnce) {
  EXPECT_THAT(ShardAndRun(R"(
    mesh [a=2]
    %x = constant (values=[1,2,3,4], shape=[4]) : f32[4]<a>
    %sum = reduce_sum %x (axes=[0])
    %five = constant (values=[5])
    %y = add %sum, %five
    output y = %y)"),
              ElementsAre(15));
}

TEST(PendingSums, ABiasAfterARowSplitProductIsAddedOnce) {
  for (const char* last :
       {"%p = matmul %x, %w\n%y = add %p, %bias", "%y = matmul_add %x, %w, %bias"}) {
    EXPECT_THAT(ShardAndRun(absl::StrCat(R"(
      mesh [tp=2]
      %x = constant (values=[1,2], shape=[1,2])
      %w = constant (values=[3,4], shape=[2,1]) : f32[2,1]<tp, _>
      %bias = constant (values=[100], shape=[1])
      )",
                                         last, "\noutput y = %y")),
                ElementsAre(111));
  }
}

TEST(SpareMeshAxis, DoesNotDisturbAConcatenation) {
  for (const char* mesh : {"[a=2, b=2]", "[a=2, b=1]", "[a=1, b=2]"}) {
    EXPECT_THAT(ShardAndRun(absl::StrCat("mesh ", mesh, R"(
      %x = constant (values=[1,2], shape=[2]) : f32[2]<a>
      %z = constant (values=[3,4,5,6], shape=[4]) : f32[4]<a>
      %y = concat %x, %z (axis=0) : f32[6]<a>
      output y = %y)")),
                ElementsAre(1, 2, 3, 4, 5, 6));
  }
}

TEST(Randomness, ValuesAndMasksDoNotDependOnTheLayout) {
  const auto dropped = [](std::string_view layout) {
    return ShardAndRun(
        absl::StrCat("mesh [a=4]\n%key = constant (values=[1,0,9], shape=[3], dtype=i32)\n",
                     "%bits = random_bits %key (shape=[6,8], stream=0) : i32[6,8]", layout,
                     "\n%x = cast %bits (dtype=f32)\n%y = dropout %x, %key (dropout=0.5, "
                     "stream=1)\noutput y = %y"));
  };
  const std::vector<double> whole = dropped("<_, _>");
  EXPECT_NEAR(std::ranges::count(whole, 0), 24, 12);
  EXPECT_EQ(dropped("<a, _>"), whole);
  EXPECT_EQ(dropped("<_, a>"), whole);
}

}  // namespace
}  // namespace weft::sharding
