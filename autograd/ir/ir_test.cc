#include <vector>

#include "autograd/analysis/cost_model.h"
#include "autograd/analysis/liveness.h"
#include "autograd/ir/builder.h"
#include "autograd/ir/collectives.h"
#include "autograd/ir/verifier.h"
#include "autograd/ops/ops.h"
#include "autograd/testing/meaning.h"
#include "autograd/testing/status_matchers.h"
#include "autograd/text/text.h"

namespace weft::autograd {
namespace {

using ::testing::ElementsAre;

TEST(Mesh, SubMeshesKeepTheirRanks) {
  const Mesh mesh({{"dp", 2}, {"tp", 3}});
  const Mesh right = mesh.Slice(1, 1, 3);
  EXPECT_EQ(right.ToString(), "[dp=2, tp=2] ranks [1,2,4,5]");
  EXPECT_EQ(right.PositionOf(4), 2);
  EXPECT_FALSE(right.Contains(3));
  EXPECT_TRUE(mesh.Contains(right));
  EXPECT_FALSE(right.Contains(mesh));
}

TEST(Mesh, RefusesNonsense) {
  EXPECT_THAT(Mesh({{"dp", 0}}).Validate(), FailsWith("at least 1 rank"));
  EXPECT_THAT(Mesh({{"a", 2}, {"a", 2}}).Validate(), FailsWith("two axes are named a"));
  EXPECT_THAT(Mesh({{"a", 2}}, {1, 1}).Validate(), FailsWith("appears twice"));
  EXPECT_THAT(Mesh({{"a", 1LL << 40}, {"b", 1LL << 40}}).Validate(), FailsWith("at most 2^32"));
}

TEST(Layout, CutsNestAndMayBeUnevenOrEmpty) {
  ASSERT_OK_AND_ASSIGN(const Layout layout, ParseLayout("dp*tp", Mesh({{"dp", 2}, {"tp", 3}})));
  std::vector<std::pair<int64_t, int64_t>> ranges;
  for (int rank = 0; rank < 6; ++rank) {
    const Window window = layout.WindowOf({5}, rank);
    ranges.emplace_back(window.offset[0], window.shape[0]);
  }
  EXPECT_EQ(ranges, (decltype(ranges){{0, 1}, {1, 1}, {2, 1}, {3, 1}, {4, 1}, {5, 0}}));
}

TEST(Layout, CanUsePartOfAnAxis) {
  const Mesh mesh({{"tp", 4}});
  ASSERT_OK_AND_ASSIGN(const Layout layout, ParseLayout("tp(2,2), tp(2,1)", mesh));
  EXPECT_THAT(layout.WindowOf({2, 4}, 1).offset, ElementsAre(0, 2));
  EXPECT_THAT(layout.WindowOf({2, 4}, 2).offset, ElementsAre(1, 0));
  EXPECT_THAT(RanksAlong(mesh, layout.axes[0].cuts, 1), ElementsAre(1, 3));
  EXPECT_THAT(ParseLayout("tp, tp(2,1)", mesh), FailsWith("uses mesh axis tp twice"));
  EXPECT_THAT(ParseLayout("tp(3,1)", mesh), FailsWith("impossible cut"));
}

TEST(Builder, KeepsTheFirstErrorAndNamesTheOp) {
  Graph graph;
  Builder builder(&graph);
  const Tensor bad = MatMul(builder.Input("a", F32({2, 3})), builder.Input("b", F32({4, 5})));
  builder.Output("y", Sum(Split(Tanh(bad), 0, {1, 1})[1]) + bad.dim(7));
  EXPECT_THAT(builder.status(),
              FailsWith("matmul(f32[2,3], f32[4,5]): operand 1 must be f32[3,5]"));
  EXPECT_TRUE(graph.nodes().empty());
}

TEST(Builder, SizesAreSixtyFourBit) {
  Graph graph;
  Builder builder(&graph);
  const Tensor logits =
      MatMul(builder.Input("x", F32({42, 1024, 8})), builder.Input("w", F32({8, 50257})));
  EXPECT_EQ(NumElements(logits.shape()), 2'161'453'056);
  BroadcastTo(logits, {1LL << 40, 42, 1024, 50257});
  EXPECT_THAT(builder.status(), FailsWith("too large"));
}

constexpr std::string_view kChain = R"(
  %x = input : f32[4]
  %a = exp %x
  %b = sin %x after %a
  %c = cos %a after %b
  output c = %c)";

TEST(Verifier, SeesBrokenOrder) {
  const auto graph = MustParse(kChain);
  const std::vector<Node*> nodes = graph->NodeList();
  graph->MoveBefore(nodes[1], nodes[0]);
  EXPECT_THAT(Verify(*graph), FailsWith("line 4: sin(f32[4]): it must run after line 3: exp"));
  graph->MoveBefore(nodes[2], nodes[1]);
  EXPECT_THAT(Verify(*graph), FailsWith("operand 0 is not defined before it"));
}

TEST(Graph, ErasingANodeKeepsTheOrderThatRanThroughIt) {
  const auto graph = MustParse(kChain)->Clone();
  const std::vector<Node*> nodes = graph->NodeList();
  graph->Erase(nodes[1]);
  EXPECT_THAT(nodes[2]->runs_after(), ElementsAre(nodes[0]));
  EXPECT_OK(Verify(*graph));
}

constexpr std::string_view kReduction = R"(
  mesh [dp=2, tp=2]
  partitioned
  %a = input : f32[8,6]<_, tp>
  %b = input : f32[6,10]<tp, _>
  %p = matmul %a, %b : f32[8,10]<_, _ | sum tp>
  %s = all_reduce %p
  %e = exp %a : f32[8,6]<_, tp>
  %y = wait %s
  %flat = reshape %y (shape=[80])
  output y = %flat)";

TEST(Collectives, GroupsFollowFromLayouts) {
  const auto graph = MustParse(kReduction);
  EXPECT_THAT(GroupOf(*graph->NodeList()[1], 2), ElementsAre(2, 3));
}

TEST(Liveness, ACollectiveHoldsItsOperandUntilItsWait) {
  const auto graph = MustParse(kReduction);
  const std::vector<Node*> nodes = graph->NodeList();
  const Liveness liveness(*graph);
  EXPECT_EQ(liveness.LastUse(nodes[0]->result()), 3);
  EXPECT_EQ(liveness.Owner(nodes[4]->result()), nodes[1]->result());
  EXPECT_EQ(liveness.LastUse(nodes[1]->result()), liveness.end());
  EXPECT_EQ(liveness.PeakResultBytes(), 4 * (80 + 80 + 24));
}

TEST(CostModel, CountsTheLargestShard) {
  const auto graph = MustParse(kReduction);
  const std::vector<Node*> nodes = graph->NodeList();
  const RooflineCostModel model(
      {.flops_per_s = 10, .memory_bytes_per_s = 100, .link_bytes_per_s = 32, .link_latency_s = 1});
  EXPECT_DOUBLE_EQ(model.Seconds(*nodes[0]), 2 * 8 * 3 * 10 / 10.0);
  EXPECT_DOUBLE_EQ(model.Seconds(*nodes[1]), 1 + 320 / 32.0);
}

}  // namespace
}  // namespace weft::autograd
