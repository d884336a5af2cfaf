#include "autograd/analysis/timeline.h"

#include "autograd/analysis/memory_profile.h"
#include "autograd/testing/meaning.h"
#include "autograd/testing/status_matchers.h"

namespace weft::autograd {
namespace {

// An op takes one second, and a transfer three.
class FixedCosts : public CostModel {
 public:
  explicit FixedCosts(double compute_share = 0) : compute_share_(compute_share) {}

  double Seconds(const Node& node) const override { return node.op().collective ? 3 : 1; }
  TransferCost CostOf(const Node&) const override {
    return {.busy_s = 3, .compute_s = 3 * compute_share_};
  }
  double SendSeconds(int64_t) const override { return 3; }
  int64_t WorkspaceBytes(const Node&) const override { return 0; }

 private:
  double compute_share_;
};

constexpr char kSumBesideTwoOps[] = R"(mesh [dp=2]
partitioned
%g = input : f32[4]<_ | sum dp>
%x = input : f32[4]
%s = all_reduce %g : f32[4]
%y = exp %x
%z = exp %y
%w = wait %s
output w = %w
output z = %z)";

TEST(Timeline, ComputeHidesATransferUnlessThatTakesItsCore) {
  const auto graph = MustParse(kSumBesideTwoOps);
  const Timeline hidden(*graph, FixedCosts());
  EXPECT_EQ(hidden.seconds(), 3);
  EXPECT_EQ(hidden.ranks()[0].compute_s, 2);
  EXPECT_EQ(hidden.ranks()[0].exposed_s, 1);
  EXPECT_EQ(hidden.SpanOf(graph->nodes().back()).reached, 2);
  EXPECT_EQ(Timeline(*graph, FixedCosts(/*compute_share=*/1)).seconds(), 5);
}

TEST(Timeline, NothingWaitsForAFreeTransfer) {
  const auto graph = MustParse(kSumBesideTwoOps);
  const auto is_transfer = [](const Node& node) { return node.op().collective; };
  EXPECT_EQ(Timeline(*graph, FixedCosts(), is_transfer).seconds(), 2);
}

TEST(Timeline, TransfersOnDifferentStreamsTakeTurnsOnOneLink) {
  const auto graph = MustParse(R"(mesh [dp=2, tp=2]
partitioned
%g = input : f32[4]<_ | sum dp>
%h = input : f32[4]<_ | sum tp>
%s = all_reduce %g : f32[4]
%t = all_reduce %h : f32[4]
%v = wait %s
%w = wait %t
output v = %v
output w = %w)");
  const Timeline timeline(*graph, FixedCosts());
  const Timeline::Span& second = timeline.ranks()[0].spans[1];
  EXPECT_EQ(second.stream, 2);
  EXPECT_EQ(second.reached, 0);
  EXPECT_EQ(second.start, 3);
  EXPECT_EQ(timeline.seconds(), 6);
}

TEST(Timeline, WaitingForAnotherStageIsIdleTime) {
  const auto graph = MustParse(R"(mesh [pp=2]
mesh @a [pp=1] ranks [0]
mesh @b [pp=1] ranks [1]
partitioned
%x = input : f32[4]<@a _>
%y = exp %x : f32[4]<@a _>
%s = send %y : f32[4]<@b _>
%w = wait %s : f32[4]<@b _>
%z = exp %w : f32[4]<@b _>
output z = %z)");
  const Timeline timeline(*graph, FixedCosts());
  EXPECT_EQ(timeline.seconds(), 5);
  EXPECT_EQ(timeline.ranks()[0].end, 4);
  EXPECT_EQ(timeline.ranks()[1].idle_s, 1);
  EXPECT_EQ(timeline.ranks()[1].exposed_s, 3);
  EXPECT_EQ(timeline.ranks()[1].compute_s, 1);
}

TEST(MemoryProfile, FindsPeaksAndRangesWithinALimit) {
  MemoryProfile memory(5);
  memory.Add(0, 3, 100);
  memory.Add(2, 4, 30);
  EXPECT_EQ(memory.Peak(), 130);
  EXPECT_EQ(memory.At(1), 100);
  EXPECT_EQ(memory.At(3), 30);
  EXPECT_EQ(memory.At(4), 0);
  EXPECT_EQ(memory.FirstWithin(0, 5, 100), 3);
  EXPECT_EQ(memory.LastWithin(0, 5, 100), 2);
}

}  // namespace
}  // namespace weft::autograd
