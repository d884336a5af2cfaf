#include "itergraph/move_tail.h"

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "autograd/testing/meaning.h"
#include "autograd/testing/random_graph.h"
#include "autograd/testing/status_matchers.h"
#include "itergraph/buckets.h"
#include "itergraph/overlap.h"
#include "itergraph/split_updates.h"
#include "itergraph/testing/plain_loop.h"
#include "itergraph/testing/toy_step.h"

namespace weft::itergraph {
namespace {

using ::testing::EndsWith;
using ::testing::HasSubstr;
using ::testing::StartsWith;

// A product takes 1, and a tensor's transfer `link`.
class ToyCosts : public CostModel {
 public:
  explicit ToyCosts(double link) : link_(link) {}

  double Seconds(const Node& node) const override {
    if (node.op().collective) return node.result()->rank() == 0 ? 0 : link_ * node.num_results();
    return node.Is("matmul") ? 1 : node.op().update_form ? 0.05 : 0;
  }
  double SendSeconds(int64_t) const override { return link_; }
  int64_t WorkspaceBytes(const Node&) const override { return 0; }

 private:
  double link_;
};

constexpr BucketOptions kNoBuckets = {.alone_bytes = 0, .least_overlapped_bytes = 0};

IterGraph Overlapped(const Graph& plain, double link, const BucketOptions& buckets = kNoBuckets) {
  std::unique_ptr<Graph> step = plain.Clone();
  EXPECT_OK(
      RunPasses({OverlapPass(), BucketPass(buckets), SplitUpdatesPass()}, *step, {.verify = true}));
  IterGraph graph = *IterGraph::Create(std::move(step), {"norm"});
  const absl::StatusOr<bool> moved = MoveTailToNextStep(graph, ToyCosts(link));
  EXPECT_OK(moved);
  EXPECT_EQ(moved.value_or(false), graph.has_moves());
  EXPECT_OK(CheckSameAsPlainLoop(plain, graph)) << graph.ToText();
  return graph;
}

// How long compute waits in one run of a graph without a pipeline.
double Stall(const Graph& graph, const CostModel& costs) {
  std::vector<double> done(graph.value_id_limit());
  double busy = 0, clock = 0, link = 0;
  for (const Node& node : graph.nodes()) {
    if (node.op().collective) {
      link = std::max(link, clock) + costs.Seconds(node);
      for (const Value* result : node.results()) done[result->id()] = link;
    } else {
      if (node.Is("wait")) clock = std::max(clock, done[node.operand(0)->id()]);
      clock += costs.Seconds(node);
      busy += costs.Seconds(node);
    }
  }
  return clock - busy;
}

TEST(MoveTail, PlacesUpdatesInTheOrderInWhichTheyRun) {
  const auto plain = Build({.layers = {3, 1, 2}});
  EXPECT_THAT(Order(Overlapped(*plain, /*link=*/0.01).main()),
              StartsWith("s3 n3 a3 s1 n1 a1 whole3 h3 s2 n2 a2 whole1 h1 whole2 h2 loss"));
  const IterGraph slow = Overlapped(*plain, /*link=*/5);
  EXPECT_THAT(Order(slow.main()),
              StartsWith("s3 n3 a3 s1 n1 a1 s2 n2 a2 whole3 h3 whole1 h1 whole2 h2 loss"));
  EXPECT_THAT(Order(slow.main()), EndsWith("norm one scale"));
  // Three gradients, the learning rate, the step and the scale.
  EXPECT_EQ(slow.main().inputs().size(), plain->inputs().size() + 6);
  EXPECT_OK(CheckSameAsPlainLoop(*plain, slow, {.lengths = {6}, .flush_one_in = 1}));
}

TEST(MoveTail, HidesMostOfTheStall) {
  // Each layer computes for 3, and its two transfers take half of that.
  const ToyCosts costs(0.75);
  for (const bool clip : {true, false}) {
    const auto plain = Build({.layers = {3, 1, 2, 8, 7, 4, 6, 5}, .clip = clip});
    EXPECT_NEAR(Stall(*plain, costs), 12, 1e-9);
    EXPECT_LE(Stall(Overlapped(*plain, 0.75).main(), costs), 1.5 + 1e-9);
  }
}

TEST(MoveTail, MovesNothingWhereThereIsNothingToHide) {
  EXPECT_FALSE(Overlapped(*Build({.zero = 0}), 1).has_moves());
  EXPECT_FALSE(Overlapped(*Build({.zero = 3}), 1).has_moves());
  IterGraph graph = Overlapped(*Build({}), 1);
  EXPECT_FALSE(*MoveTailToNextStep(graph, ToyCosts(1)));
}

TEST(MoveTail, WithoutClippingMovesTheReductionsThatBackwardCannotHide) {
  const IterGraph graph = Overlapped(*Build({.zero = 0, .clip = false}), /*link=*/1);
  EXPECT_TRUE(graph.IsMoved(graph.FindNode("r3")));
  EXPECT_FALSE(graph.IsMoved(graph.FindNode("r2")));
  EXPECT_NE(graph.main().FindOutput("weft.late.norm"), nullptr);
  EXPECT_THAT(Order(Overlapped(*Build({.clip = false}), 1).main()),
              EndsWith("global squares norm"));
}

TEST(MoveTail, KeepsTheReductionsIfTheCallerNeedsTheNorm) {
  IterGraph graph = *IterGraph::Create(Build({.clip = false}));
  EXPECT_TRUE(*MoveTailToNextStep(graph, ToyCosts(1)));
  EXPECT_FALSE(graph.IsMoved(graph.FindNode("r3")));
  EXPECT_OK(CheckSameAsPlainLoop(*Build({.clip = false}), graph));
}

TEST(MoveTail, KeepsFewOffloadedPartsOnTheDevice) {
  const IterGraph graph =
      Overlapped(*Build({.layers = {3, 1, 2, 6, 5, 4}, .zero = 0, .offload = true}), 0.3);
  const std::string order = Order(graph.main());
  EXPECT_THAT(order, HasSubstr("n3 in_mean1 in_variance1 out_mean3 out_variance3 h3"));
  EXPECT_LT(order.find("stored_mean4"), order.find("g3"));
  int held = 0, most = 0;
  for (const Node& node : graph.main().nodes()) {
    if (node.Is("reload")) most = std::max(most, ++held);
    if (node.result()->name().starts_with("stored_")) --held;
  }
  EXPECT_EQ(most, 4);  // The two moments of two layers.
}

TEST(MoveTail, StartsALaterStageWithItsLeftoverWork) {
  const auto plain = autograd::MustParse(R"(
    mesh [pp=2]
    mesh @a [pp=1] ranks [0]
    mesh @b [pp=1] ranks [1]
    partitioned
    %x = input : f32[2,2]
    %lr = input : f32[]
    %u = parameter : f32[2,2]<@a _, _>
    %w = parameter : f32[2,2]<@b _, _>
    %f0 = matmul %x, %u : f32[2,2]<@a _, _>
    %send_f = send %f0 : f32[2,2]<@b _, _>
    %h = wait %send_f : f32[2,2]<@b _, _>
    %f1 = matmul %h, %w : f32[2,2]<@b _, _>
    %y = tanh %f1 : f32[2,2]<@b _, _>
    %i1 = matmul %y, %w in backward : f32[2,2]<@b _, _>
    %send_i = send %i1 in backward : f32[2,2]<@a _, _>
    %early = matmul %h, %y in weights : f32[2,2]<@b _, _>
    %d = wait %send_i in backward : f32[2,2]<@a _, _>
    %w0 = matmul %x, %d in weights : f32[2,2]<@a _, _>
    %late = matmul %early, %y in weights : f32[2,2]<@b _, _>
    %q0 = sum_squares %w0 in update : f32[]<@a>
    %q1 = sum_squares %late in update : f32[]<@b>
    %send_q = send %q1 in update : f32[]<@a>
    %q = wait %send_q in update : f32[]<@a>
    %norm = add %q0, %q in update : f32[]<@a>
    %one = constant (values=[1]) in update : f32[]<@a>
    %send_one = send %one in update : f32[]<@b>
    %n0 = sgd %lr, %one, %u, %w0 in update : f32[2,2]<@a _, _>
    %scale = wait %send_one in update : f32[]<@b>
    %n1 = sgd %lr, %scale, %w, %late in update : f32[2,2]<@b _, _>
    output y = %y
    output norm = %norm
    update %u = %n0
    update %w = %n1)");
  EXPECT_EQ(Order(Overlapped(*plain, /*link=*/0.1).main()),
            "one send_one late q1 scale n1 n0 f0 send_f h f1 y i1 send_i early d w0 q0 send_q q "
            "norm");
}

TEST(MoveTail, KeepsEveryBitUnderAnyLayoutAndLink) {
  for (int seed = 1; seed <= autograd::NumDraws(24); ++seed) {
    SCOPED_TRACE(absl::StrCat("seed ", seed));
    autograd::Dice dice(seed);
    ToyStep toy = {{1, 2, 3, 4}, dice.Pick(std::vector{0, 1, 3}), dice.OneIn(2), dice.OneIn(3)};
    for (int& layer : toy.layers) std::swap(layer, toy.layers[dice.Roll(0, 3)]);
    const BucketOptions buckets = {64 * dice.Roll(1, 2), 64 * dice.Roll(1, 3), 128,
                                   dice.Roll(0, 100)};
    const IterGraph graph =
        Overlapped(*Build(toy), dice.Pick(std::vector{0.01, 0.7, 4.0}), buckets);
    // The runtime takes a bucket to end at its first wait.
    const std::vector<Node*> nodes = graph.nodes();
    for (auto node = nodes.begin(); node != nodes.end(); ++node) {
      if (!(*node)->Is("wait") || (*node)->operand(0)->index() > 0) continue;
      for (const Value* result : (*node)->operand(0)->producer()->results())
        EXPECT_EQ(node[result->index()], result->uses().front().user);
    }
  }
}

}  // namespace
}  // namespace weft::itergraph
