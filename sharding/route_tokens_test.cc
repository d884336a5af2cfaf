#include "sharding/route_tokens.h"

#include <algorithm>
#include <memory>
#include <string>

#include "autograd/gradient/optimizer.h"
#include "autograd/ir/collectives.h"
#include "autograd/ops/experts.h"
#include "autograd/ops/ops.h"
#include "autograd/passes/cleanup.h"
#include "autograd/passes/decompose.h"
#include "autograd/passes/recompute.h"
#include "autograd/testing/meaning.h"
#include "autograd/testing/random_graph.h"
#include "autograd/testing/status_matchers.h"
#include "sharding/completion.h"
#include "sharding/partition.h"
#include "sharding/rules/rule.h"

namespace weft::sharding {
namespace {

struct MixtureShape {
  int64_t ep = 1;
  int64_t tp = 1;
  int64_t tokens = 8;  // At each position.
  int64_t positions = 1;
  int64_t experts = 4;
  int64_t picks = 2;
};

// One layer, with the tokens and the experts split over dp, and the hidden units over tp.
std::unique_ptr<Graph> MixtureModel(const MixtureShape& shape) {
  constexpr int64_t kWidth = 3;
  constexpr int64_t kHidden = 5;
  const Mesh mesh({{"dp", shape.ep}, {"tp", shape.tp}});
  const AxisLayout dp = {{Cut::Along(mesh, 0)}};
  const AxisLayout tp = {{Cut::Along(mesh, 1)}};
  const Layout own = {mesh, {dp, {}, {}}};
  const Layout gathered = Layout::Replicated(mesh, 3);
  auto graph = std::make_unique<Graph>(mesh);
  Builder b(graph.get());
  const auto expanding = [&](std::string name) {
    return Mark(b.Parameter(std::move(name), F32({shape.experts, kHidden, kWidth})),
                {mesh, {dp, tp, {}}});
  };
  const Tensor x = Mark(MatMul(b.Input("x", F32({shape.tokens, shape.positions, 2})),
                               b.Parameter("body", F32({2, kWidth}))),
                        own);
  const Tensor scores = MatMul(x, b.Parameter("router", F32({kWidth, shape.experts})));
  const Selection picks = TopK(Softmax(scores, -1), -1, shape.picks);
  const auto gather = [&](Tensor value) { return Reshard(Mark(value, own), gathered); };
  const Tensor y = Experts(
      gather(x), {gather(picks.values), gather(picks.indices)},
      {expanding("gate"), expanding("up"),
       Mark(b.Parameter("down", F32({shape.experts, kWidth, kHidden})), {mesh, {dp, {}, tp}})});
  const Tensor terms = Mark(y, {mesh, gathered.axes, {dp.cuts[0], tp.cuts[0]}});
  b.Output("loss", Sum(Sin(Mark(terms, own))));
  EXPECT_OK(b.status());
  return graph;
}

absl::Status RouteStep(Graph& graph, double recomputed = 0) {
  WEFT_RETURN_IF_ERROR(AddTrainingStep(graph, {.optimizer = Sgd()}));
  return autograd::RunKeepingMeaning(
      {DecomposePass([](const Node& node) { return HasShardingRule(node.op()); }),
       CommonSubexpressionPass(), DeadCodePass(), DataParallelPass(), CompletionPass(),
       PartitionPass(), RouteTokensPass(),
       autograd::RecomputePass([=](int) { return recomputed; })},
      graph);
}

TEST(RouteTokens, KeepsTheMeaningUnderUnevenLayoutsAndAnyMarks) {
  for (int seed = 0; seed < autograd::NumDraws(60); ++seed) {
    SCOPED_TRACE(absl::StrCat("seed ", seed));
    autograd::Dice dice(seed);
    const int64_t experts = dice.Roll(1, 7);
    const auto graph = MixtureModel({.ep = dice.Roll(1, 5),
                                     .tp = dice.Roll(1, 2),
                                     .tokens = dice.Roll(1, 9),
                                     .positions = dice.Roll(1, 4),
                                     .experts = experts,
                                     .picks = dice.OneIn(2) ? 1 : dice.Roll(1, experts)});
    if (dice.OneIn(2)) autograd::MarkAtRandom(dice, *graph, 4, {});
    ASSERT_OK(RouteStep(*graph, dice.OneIn(3) ? autograd::kRecomputeAll : 0));
  }
}

TEST(RouteTokens, ExchangesTokensOnceEachWayAndMovesNoExpert) {
  const auto graph = MixtureModel({.ep = 4});
  ASSERT_OK(RouteStep(*graph));
  EXPECT_EQ(autograd::CountNodes(*graph, "dispatch"), 2);
  EXPECT_EQ(autograd::CountNodes(*graph, "combine"), 2);
  for (const Node& node : graph->nodes()) {
    if (node.op().collective)
      EXPECT_NE(node.result()->shape(), (Shape{4, 5, 3})) << node.Describe();
    if (node.op().grouped_product) EXPECT_GT(autograd::CacheRows(node), 0) << node.Describe();
  }
}

// The rows that forward leaves for backward, of hidden units or of gathered tokens.
int64_t MostRowsKept(const Graph& graph) {
  int64_t rows = 0;
  for (const Node& node : graph.nodes()) {
    if (!node.Is("experts_input_grad")) continue;
    rows = autograd::CacheRows(node);
    const Value& tokens = *node.operand(autograd::ExpertOperands::kTokens);
    if (tokens.producer()->origin().part == StepPart::kForward)
      rows = std::max(rows, tokens.LargestShard()[0]);
  }
  return rows;
}

TEST(RouteTokens, KeepsAtMostTwiceTheBalancedRowsAtAnyEp) {
  constexpr int64_t kOwnTokens = 2;
  constexpr int64_t kPicks = 2;
  for (const int64_t ep : {1, 2, 4, 8, 16}) {
    const auto graph =
        MixtureModel({.ep = ep, .tokens = kOwnTokens * ep, .experts = 32, .picks = kPicks});
    ASSERT_OK(RouteStep(*graph));
    EXPECT_EQ(MostRowsKept(*graph), kOwnTokens * kPicks * (ep == 1 ? 1 : 2)) << "ep " << ep;
  }
}

TEST(RouteTokens, ExchangesALargeGroupsTokensInRounds) {
  const auto graph =
      MixtureModel({.ep = 8, .tokens = 8, .positions = 4, .experts = 16, .picks = 1});
  ASSERT_OK(RouteStep(*graph));
  EXPECT_EQ(autograd::CountNodes(*graph, "experts"), 4);
  for (const Node& node : graph->nodes()) {
    if (!node.op().grouped_product) continue;
    EXPECT_EQ(node.operand(0)->LargestShard(), (Shape{8, 1, 3})) << node.Describe();
    EXPECT_EQ(autograd::CacheRows(node), 2) << node.Describe();
  }
}

TEST(RouteTokens, TellsApartTwoLayersOnTheSameOperands) {
  const auto graph = autograd::MustParse(R"(
      mesh [dp=2]
      %x = parameter : f32[8,4]
      %c = input : i32[8,2]
      %w = parameter : f32[8,2]
      %g = parameter : f32[4,4,4]<dp,_,_>
      %y = experts %x, %c, %w, %g, %g, %g
      %z = experts %x, %c, %w, %g, %g, %g (distinct=true)
      %s = mul %y, %z
      %loss = sum_squares %s
      output loss = %loss)");
  ASSERT_OK(RouteStep(*graph));
}

}  // namespace
}  // namespace weft::sharding
