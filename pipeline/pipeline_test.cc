#include "pipeline/pipeline.h"

#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "autograd/analysis/slices.h"
#include "autograd/ops/ops.h"
#include "autograd/testing/meaning.h"
#include "autograd/testing/status_matchers.h"
#include "pipeline/schedule/csv.h"
#include "pipeline/stages.h"

namespace weft::pipeline {
namespace {

using autograd::MustParse;
using ::testing::ElementsAre;

const RooflineCostModel kCosts({1e9, 1e15, 1e15, 0});

// Two stages, after partitioning. The loss is sum(x·a·b), and the outputs are its gradients.
constexpr std::string_view kTwoStages = R"(
  mesh [microbatch=2]
  partitioned
  %x = input : f32[4,3]
  %a = parameter : f32[3,3]
  %b = parameter : f32[3,3]
  %rows = assemble %x : f32[4,3]<microbatch, _>
  %h = matmul %rows, %a stage 0 : f32[4,3]<microbatch, _>
  %y = matmul %h, %b stage 1 : f32[4,3]<microbatch, _>
  %dy = cos %y stage 1 in backward : f32[4,3]<microbatch, _>
  %db = matmul %h, %dy (transpose_a=true) stage 1 in backward : f32[3,3]<_, _ | sum microbatch>
  %dh = matmul %dy, %b (transpose_b=true) stage 1 in backward : f32[4,3]<microbatch, _>
  %da = matmul %rows, %dh (transpose_a=true) stage 0 in backward : f32[3,3]<_, _ | sum microbatch>
  %sum_a = all_reduce %da stage 0 in update
  %new_a = wait %sum_a stage 0 in update
  %sum_b = all_reduce %db stage 1 in update
  %new_b = wait %sum_b stage 1 in update
  update %a = %new_a
  update %b = %new_b)";

absl::Status Lower(Graph& graph, const ScheduleChoice& choice, int ranks) {
  WEFT_ASSIGN_OR_RETURN(const std::vector<int> placement, PlacementOf(choice, ranks));
  const Pass partitioned = {"partition", [](Graph&) { return false; }};
  return autograd::RunKeepingMeaning(
      {partitioned, SplitBackwardPass(static_cast<int>(placement.size())),
       SchedulePass(choice, ranks, kCosts), PlaceStagesPass(placement)},
      graph);
}

// The products that a rank runs, by name and microbatch.
std::string ProductsOn(const Graph& graph, int rank) {
  std::vector<std::string> names;
  for (const Node& node : graph.nodes()) {
    if (node.Is("matmul") && autograd::PipelineRankOf(*node.result()) == rank)
      names.push_back(absl::StrCat(node.result()->name(), *node.origin().microbatch));
  }
  return absl::StrJoin(names, " ");
}

TEST(Pipeline, EachRankRunsItsRowOfTheSchedule) {
  ASSERT_OK_AND_ASSIGN(const Schedule own,
                       ParseScheduleCsv("0F1,0F0,0B0,0B1\n1F1,1F0,1I0,1I1,1W1,1W0"));
  const auto graph = MustParse(kTwoStages);
  ASSERT_OK(Lower(*graph, {own}, 2));
  EXPECT_EQ(ProductsOn(*graph, 0), "h1 h0 da0 da1");
  EXPECT_EQ(ProductsOn(*graph, 1), "y1 y0 dh0 dh1 db1 db0");
  EXPECT_EQ(autograd::CountNodes(*graph, "send"), 4);
  EXPECT_EQ(HomesIn(*graph), (Homes{{"a", 0}, {"b", 1}}));
}

TEST(Pipeline, ASendStartsBeforeTheActionThatItsReceiverIsBusyWith) {
  const auto graph = MustParse(kTwoStages);
  ASSERT_OK(Lower(*graph, {"1f1b"}, 2));
  std::vector<std::string> seen;
  for (const Node& node : graph->nodes()) {
    if (autograd::PipelineRankOf(*node.result()) == 1 && node.origin().microbatch)
      seen.push_back(absl::StrCat(node.op().name, *node.origin().microbatch));
  }
  const auto at = [&](std::string_view what) {
    return std::ranges::find(seen, what) - seen.begin();
  };
  EXPECT_LT(at("send1"), at("cos0"));
  EXPECT_GT(at("wait1"), at("cos0"));
}

TEST(Pipeline, AScheduleThatDoesNotFitIsRefused) {
  const Schedule one = ParseScheduleCsv("0F0,0B0\n1F0,1B0").value();
  EXPECT_THAT(Lower(*MustParse(kTwoStages), {one}, 2),
              FailsWith("has 1 microbatches, but the step has 2"));
  EXPECT_THAT(Lower(*MustParse(kTwoStages), {one}, 3), FailsWith("rows for 2 ranks, but pp is 3"));
  EXPECT_THAT(Lower(*MustParse(kTwoStages), {"1f1b"}, 1), FailsWith("is in stage 1 of 1"));
}

// Residual blocks of these widths, and then a head.
std::unique_ptr<Graph> Blocks(const std::vector<int64_t>& widths, int64_t classes) {
  auto graph = std::make_unique<Graph>();
  Builder builder(graph.get());
  Tensor x = Embedding(builder.Parameter("table", F32({4, 64})), builder.Input("ids", I32({64})));
  for (size_t i = 0; i < widths.size(); ++i) {
    const Tensor hidden =
        Relu(MatMul(x, builder.Parameter(absl::StrCat("up", i), F32({64, widths[i]}))));
    x = x + MatMul(hidden, builder.Parameter(absl::StrCat("down", i), F32({widths[i], 64})));
  }
  builder.Output("loss", Sum(MatMul(x, builder.Parameter("head", F32({64, classes})))));
  return graph;
}

// The stage of each block, and of the head.
std::vector<int> Cut(const std::vector<int64_t>& widths, int64_t classes,
                     std::vector<int> placement, std::string_view frozen_below = "") {
  const auto graph = Blocks(widths, classes);
  const auto trained = [&](const Value& parameter) {
    return frozen_below.empty() || parameter.index() >= graph->FindInput(frozen_below)->index();
  };
  EXPECT_OK(RunPasses({CutStagesPass(std::move(placement), kCosts, trained)}, *graph));
  const auto stage_of = [&](const std::string& name) {
    return *graph->FindInput(name)->uses()[0].user->origin().stage;
  };
  std::vector<int> stages;
  for (size_t i = 0; i < widths.size(); ++i) {
    stages.push_back(stage_of(absl::StrCat("up", i)));
    EXPECT_EQ(stage_of(absl::StrCat("down", i)), stages.back()) << "block " << i << " is cut";
  }
  stages.push_back(stage_of("head"));
  return stages;
}

TEST(CutStages, CountsTheHeadAndCutsBetweenBlocks) {
  const std::vector<int64_t> six(6, 128);
  EXPECT_THAT(Cut(six, 1, {0, 1}), ElementsAre(0, 0, 0, 1, 1, 1, 1));
  EXPECT_THAT(Cut(six, 512, {0, 1}), ElementsAre(0, 0, 0, 0, 1, 1, 1));
  EXPECT_THAT(Cut(six, 768, {0, 1, 2}), ElementsAre(0, 0, 0, 1, 1, 1, 2));
}

TEST(CutStages, BalancesRanksThatHaveSeveralStages) {
  const std::vector<int> placement = {0, 1, 1, 0};
  const std::vector<int> stages = Cut(std::vector<int64_t>(9, 128), 256, placement);
  EXPECT_EQ(std::ranges::count_if(stages, [&](int stage) { return placement[stage] == 0; }), 5);
}

TEST(CutStages, AHeadThatOutweighsAnyStageLeavesNoneEmpty) {
  EXPECT_THAT(Cut(std::vector<int64_t>(6, 128), 2048, {0, 1, 2, 3}),
              ElementsAre(0, 0, 1, 1, 2, 2, 3));
}

TEST(CutStages, FrozenBlocksCostAThird) {
  EXPECT_THAT(Cut(std::vector<int64_t>(8, 128), 1, {0, 1}, "up6"),
              ElementsAre(0, 0, 0, 0, 0, 0, 1, 1, 1));
}

TEST(CutStages, CutsADecoderWhoseBlocksAllReadTheEncodersOutput) {
  Graph graph;
  Builder builder(&graph);
  Tensor x = builder.Input("x", F32({64, 64}));
  Tensor encoded;
  for (int i = 0; i < 12; ++i) {
    if (i == 4) encoded = x = Tanh(x);
    Tensor hidden = MatMul(x, builder.Parameter(absl::StrCat("up", i), F32({64, 64})));
    if (encoded) hidden = hidden * encoded;
    x = x + MatMul(hidden, builder.Parameter(absl::StrCat("down", i), F32({64, 64})));
  }
  builder.Output("loss", Sum(x));
  ASSERT_OK(RunPasses({CutStagesPass({0, 1}, kCosts, [](const Value&) { return true; })}, graph));
  EXPECT_EQ(graph.FindInput("down5")->uses()[0].user->origin().stage, 0);
  EXPECT_EQ(graph.FindInput("up6")->uses()[0].user->origin().stage, 1);
}

TEST(CheckStages, NamesAMarkThatNoPipelineCouldRun) {
  const auto check = [](std::string_view nodes, int stages) {
    return RunPasses({CheckStagesPass(stages)},
                     *MustParse(absl::StrCat("%w = parameter : f32[2]\n", nodes)));
  };
  EXPECT_THAT(check("%a = exp %w stage 1\n%b = neg %a stage 0", 2),
              FailsWith("line 3: neg(f32[2]) is in stage 0 but reads line 2: exp(f32[2]) from the "
                        "later stage 1"));
  EXPECT_THAT(check("%a = exp %w stage 2", 2), FailsWith("marked as stage 2"));
  EXPECT_THAT(check("%a = exp %w stage 1", 4), FailsWith("marks end at stage 1"));
}

}  // namespace
}  // namespace weft::pipeline
