// Which layouts, meshes and stages follow from a few marks.
#include "sharding/completion.h"

#include <string>
#include <vector>

#include "autograd/gradient/gradient.h"
#include "autograd/gradient/optimizer.h"
#include "autograd/ops/ops.h"
#include "autograd/passes/cleanup.h"
#include "autograd/passes/decompose.h"
#include "autograd/testing/meaning.h"
#include "autograd/testing/status_matchers.h"
#include "autograd/text/text.h"
#include "sharding/partition.h"
#include "sharding/rules/rule.h"
#include "sharding/stages.h"

namespace weft::sharding {
namespace {

using autograd::CountNodes;
using autograd::MustParse;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using State = absl::Span<const Tensor>;
using Tensors = std::vector<Tensor>;

const Value& Named(const Graph& graph, std::string_view name) {
  const Value* found = nullptr;
  graph.ForEachValue([&](const Value& value) { found = value.name() == name ? &value : found; });
  return *found;
}

std::string LayoutOf(const Graph& graph, std::string_view name) {
  return Named(graph, name).LayoutOrReplicated().ToString();
}

absl::Status Shard(Graph& graph, ShardingNotes* notes = nullptr) {
  return autograd::RunKeepingMeaning(
      {DecomposePass([](const Node& node) { return HasShardingRule(node.op()); }), DeadCodePass(),
       CompletionPass(notes), PartitionPass(notes)},
      graph);
}

TEST(Completion, AMarkSpreadsBothWaysThroughPrimitiveOps) {
  const auto graph = MustParse(R"(
    mesh [a=2]
    %x = input : f32[4,6]
    %z = input : f32[6,4]
    %t = transpose %x (permutation=[1,0])
    %e = exp %t : f32[6,4]<?, a>
    %y = mul %e, %z
    output y = %y)");
  ASSERT_OK(Shard(*graph));
  EXPECT_EQ(LayoutOf(*graph, "x"), "<a, _>");
  EXPECT_EQ(LayoutOf(*graph, "z"), "<_, a>");
  EXPECT_EQ(graph->nodes().size(), 3);
}

TEST(DataParallel, SaysWhenItCanSplitNoInput) {
  const auto whole = MustParse("mesh [dp=2]\n%x = input : f32[4,6]<_, _>");
  const auto unmarked = MustParse("mesh [dp=2]\n%x = input : f32[4,6]");
  ASSERT_OK(RunPasses({DataParallelPass()}, *whole));
  ASSERT_OK(RunPasses({DataParallelPass()}, *unmarked));
  ASSERT_EQ(whole->remarks().size(), 1);
  EXPECT_EQ(whole->remarks()[0].pass, "data-parallel");
  EXPECT_TRUE(unmarked->remarks().empty());
}

TEST(Completion, NothingSpreadsThroughAReshard) {
  const auto graph = MustParse(R"(
    mesh [a=2]
    %x = input : f32[4,6]<a, ?>
    %e = exp %x
    %r = reshard %e : f32[4,6]<?, a>
    %y = sin %r
    output y = %y)");
  ASSERT_OK(Shard(*graph));
  EXPECT_EQ(LayoutOf(*graph, "e"), "<a, _>");
  EXPECT_EQ(LayoutOf(*graph, "y"), "<_, a>");
  EXPECT_EQ(CountNodes(*graph, "all_to_all"), 1);
}

TEST(Completion, FromOpMarksAloneParametersFollowAndOtherInputsAreReplicated) {
  const auto graph = MustParse(R"(
    mesh [a=2, b=2]
    %x = input : f32[4,6]
    %w = parameter : f32[6,8]
    %y = matmul %x<a, _>, %w<_, b>
    output y = %y)");
  ASSERT_OK(Shard(*graph));
  EXPECT_EQ(LayoutOf(*graph, "x"), "<_, _>");
  EXPECT_EQ(LayoutOf(*graph, "w"), "<_, b>");
  EXPECT_EQ(LayoutOf(*graph, "y"), "<a, b>");
}

constexpr std::string_view kLayer = R"(
  mesh [dp=2, tp=2]
  %x = input : f32[64,6]<dp, _>
  %left = parameter : f32[8,6]<tp, _>
  %bias = parameter : f32[8,1]
  %h = matmul %left, %x (transpose_b=true)
  %y = add %h, %bias
  %loss = sum_squares %y
  output loss = %loss)";

TEST(Completion, GradientsAndOptimizerStateFollowTheirParameters) {
  const auto graph = MustParse(kLayer);
  ASSERT_OK(AddTrainingStep(*graph, {.optimizer = AdamW{.amsgrad = true}, .clip_norm = 1}));
  ASSERT_OK(Shard(*graph));
  for (const char* name :
       {"bias", "bias.adam_mean", "left.adam_variance", "left.adam_max_variance"}) {
    EXPECT_EQ(LayoutOf(*graph, name), "<tp, _>") << name;
  }
  EXPECT_EQ(LayoutOf(*graph, kLearningRateInput), "<>");
  // Two gradients over dp, their one norm over tp, and the loss.
  EXPECT_EQ(CountNodes(*graph, "all_reduce"), 4);
  EXPECT_EQ(CountNodes(*graph, "all_gather"), 0);
}

TEST(Completion, ReachesGradientsOfGradients) {
  const auto graph = MustParse(kLayer);
  Builder builder(graph.get());
  const Tensor dx =
      Gradients(builder.Wrap(graph->FindOutput("loss")), {builder.Wrap(graph->FindInput("x"))})[0];
  builder.Output("penalty", Sum(dx * dx));
  ASSERT_OK(AddTrainingStep(*graph, {.loss = "penalty"}));
  ASSERT_OK(Shard(*graph));
  EXPECT_EQ(CountNodes(*graph, "all_gather") + CountNodes(*graph, "all_to_all"), 0);
}

TEST(Completion, NestedLoopsWithArraysRunDifferentiateAndPartition) {
  Graph graph(Mesh({{"dp", 3}, {"tp", 2}}));
  Builder builder(&graph);
  const auto mark = [&](Tensor x, std::string_view layout) {
    return Mark(x, ParseLayout(layout, graph.mesh()).value());
  };
  const Tensor x = mark(builder.Input("x", F32({5, 4})), "dp, _");
  const Tensor w = builder.Parameter("w", F32({4, 4}));
  // The inner condition depends on all of a split tensor.
  const auto shrink = [&](Tensor h) {
    return While(
        {h}, 2, [](State s) { return Less(ScalarLike(s[0], 3), Sum(s[0] * s[0])); },
        [](State s) { return Tensors{s[0] / 2}; })[0];
  };
  const Tensors last = While(
      {Constant(builder, I32({}), {0}), x, w, NewArray(builder, 3, x.type())}, 3,
      [](State s) { return Less(s[0], ScalarLike(s[0], 2)); },
      [&](State s) {
        const Tensor h = shrink(Tanh(MatMul(s[1], mark(s[2], "_, tp"))));
        return Tensors{s[0] + 1, h, s[2], ArrayWrite(s[3], s[0], h)};
      });
  builder.Output("history", last[3]);
  builder.Output("loss", Sum(Sin(ArrayRead(last[3], last[0] - 2))) + Sum(last[1]));
  ASSERT_OK(builder.status());
  ASSERT_OK(AddTrainingStep(graph, {}));
  ASSERT_OK(Shard(graph));
  EXPECT_EQ(LayoutOf(graph, "w"), "<_, tp>");
  EXPECT_EQ(graph.FindOutput("history")->layout()->ToString(), "<_, dp, tp>");
}

TEST(Completion, ValuesTakeTheirNeighboursMeshAndMoveBetweenOverlappingOnes) {
  const auto graph = MustParse(R"(
    mesh [all=3]
    mesh @left [a=2] ranks [0,1]
    mesh @right [a=2] ranks [1,2]
    %x = input : f32[5]<@left a>
    %w = parameter : f32[5]
    %e = exp %x
    %moved = identity %e : f32[5]<@right a>
    %y = mul %moved, %w
    output y = %y)");
  ASSERT_OK(Shard(*graph));
  EXPECT_EQ(Named(*graph, "e").layout()->mesh.ToString(), "[a=2]");
  EXPECT_EQ(Named(*graph, "w").layout()->mesh.ToString(), "[a=2] ranks [1,2]");
  EXPECT_EQ(CountNodes(*graph, "transfer"), 1);
}

TEST(Completion, AnUpdateRunsOnItsParametersMesh) {
  const auto graph = MustParse(R"(
    mesh [all=4]
    mesh @left [a=2] ranks [0,1]
    mesh @right [a=2] ranks [2,3]
    %v = parameter : f32[4]<@left a>
    %w = parameter : f32[4]<@right a>
    %y = mul %v, %w
    %loss = sum_squares %y
    output loss = %loss)");
  ASSERT_OK(AddTrainingStep(*graph, {.clip_norm = 1}));
  ASSERT_OK(Shard(*graph));
  for (const std::string name : {"v", "w"})
    EXPECT_EQ(Named(*graph, name + ".adam_mean").layout(), Named(*graph, name).layout());
  for (const Value* output : graph->outputs().subspan(2))
    EXPECT_TRUE(output->producer()->Is("adamw"));
}

TEST(Completion, SumsStayPartialPastTermsThatAreNot) {
  const auto graph = MustParse(R"(
    mesh [a=2]
    %p = input : f32[4]<_ | sum a>
    %q = input : f32[4]<_ | sum a>
    %whole = input : f32[4]<_>
    %s = add %p, %whole
    %t = sub %s, %whole
    %y = add %t, %q
    output y = %y)");
  ASSERT_OK(Shard(*graph));
  EXPECT_EQ(CountNodes(*graph, "all_reduce"), 1);
}

TEST(DataParallel, FindsTheBatchBehindASmallerInput) {
  const auto graph = MustParse(
      "mesh [dp=2]\n%mean = input : f32[3]\n%x = input : f32[8,3]\n%labels = input : i32[8]");
  ASSERT_OK(RunPasses({DataParallelPass()}, *graph));
  EXPECT_EQ(LayoutOf(*graph, "mean") + LayoutOf(*graph, "x") + LayoutOf(*graph, "labels"),
            "<_><dp, ?><dp>");
}

TEST(Notes, NameTheMarkBehindALayoutAndTheNodeBehindAReshard) {
  const auto graph = MustParse(R"(mesh [tp=2]
    %x = input : f32[8,4]
    %w = parameter : f32[4,6]<_, tp>
    %h = matmul %x, %w
    %g = gelu %h
    %y = softmax %g (axis=1) : f32[8,6]<_, _>
    output y = %y)");
  ShardingNotes notes;
  ASSERT_OK(Shard(*graph, &notes));
  EXPECT_THAT(notes["w"], ElementsAre("marked <_, tp>"));
  EXPECT_THAT(notes["x"], ElementsAre(HasSubstr("no split reaches it")));
  EXPECT_THAT(
      notes["g"],
      ElementsAre(HasSubstr("axis 1 is split <tp> by the mark on %w, through line 5: gelu")));
  EXPECT_THAT(notes["g.1"],
              ElementsAre(HasSubstr("all_gather from <_, tp> to <_, _>, because line 6: softmax")));
}

TEST(Stages, NodesJoinTheirLastProducerAndConstantsTheirFirstUser) {
  const auto graph = MustParse(R"(
    %x = input : f32[4]
    %two = constant (values=[2])
    %lead = sin %x
    %a = exp %lead stage 0
    %b = cos %a
    %c = mul %b, %two stage 1
    %sum = add %c, %a
    output y = %sum)");
  ASSERT_OK(autograd::RunKeepingMeaning({StageCompletionPass()}, *graph));
  std::vector<int> stages;
  for (const Node& node : graph->nodes()) stages.push_back(node.origin().stage.value_or(-1));
  EXPECT_THAT(stages, ElementsAre(1, 0, 0, 0, 1, 1));
  EXPECT_EQ(CountStages(*graph), 2);
}

}  // namespace
}  // namespace weft::sharding
