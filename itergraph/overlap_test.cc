#include "itergraph/overlap.h"

#include <string>
#include <utility>

#include "autograd/testing/meaning.h"
#include "autograd/testing/status_matchers.h"
#include "itergraph/buckets.h"
#include "itergraph/dead_copies.h"
#include "itergraph/split_updates.h"
#include "itergraph/testing/plain_loop.h"
#include "itergraph/testing/toy_step.h"

namespace weft::itergraph {
namespace {

using autograd::MustParse;
using ::testing::EndsWith;
using ::testing::HasSubstr;

// The passes must keep every bit, and find nothing to do in a second run of the last.
void RunExactly(absl::Span<const Pass> passes, Graph& graph) {
  const std::unique_ptr<Graph> plain = graph.Clone();
  ASSERT_OK(RunPasses(passes, graph, {.verify = true}));
  EXPECT_OK(CheckSameAsPlainLoop(*plain, *IterGraph::Create(graph.Clone()), {.lengths = {2}}));
  EXPECT_FALSE(*passes.back().run(graph));
}

// The operands of each node of this op: "a,b c".
std::string Groups(const Graph& graph, std::string_view op) {
  std::string groups;
  for (const Node& node : graph.nodes()) {
    if (!node.Is(op)) continue;
    const char* separator = groups.empty() ? "" : " ";
    for (const Value* operand : node.operands())
      absl::StrAppend(&groups, std::exchange(separator, ","), operand->name());
  }
  return groups;
}

// A toy step's tensors take 64 bytes.
constexpr BucketOptions kSmallBuckets = {.alone_bytes = 64, .least_overlapped_bytes = 0};

TEST(Overlap, StartsEarlyAndWaitsLate) {
  const auto graph = MustParse(R"(
    mesh [dp=2]
    partitioned
    %x = input : f32[4]<dp>
    %w = input : f32[]
    %part = reduce_sum %x (axes=[0]) : f32[]<| sum dp>
    %a = exp %w
    %start = all_reduce %part
    %sum = wait %start
    %b = sin %a
    %gather = all_gather %x
    %whole = wait %gather
    %y = mul %sum, %b
    output y = %y
    output whole = %whole)");
  EXPECT_FALSE(*RunPasses({OverlapPass(/*least_bytes=*/9)}, *graph));
  ASSERT_OK(autograd::RunKeepingMeaning({OverlapPass(/*least_bytes=*/0)}, *graph));
  EXPECT_EQ(Order(*graph), "part start a b gather sum y whole");
}

TEST(Overlap, StartsABucketAfterItsLastOperandAndKeepsItsWaitsTogether) {
  const auto graph = MustParse(R"(
    mesh [dp=2]
    partitioned
    %x = input : f32[4]<dp>
    %w = input : f32[4]
    %a = exp %x : f32[4]<dp>
    %c = exp %w
    %b = sin %x : f32[4]<dp>
    %d = sin %c
    %both, %second = all_gather %a, %b
    %whole_a = wait %both
    %whole_b = wait %second
    %e = sin %d
    %y = mul %whole_b, %e
    %z = mul %whole_a, %y
    output z = %z)");
  RunExactly({OverlapPass(0)}, *graph);
  EXPECT_EQ(Order(*graph), "a c b both d e whole_a whole_b y z");
}

TEST(Overlap, LeavesWhatWasPlacedUnderABudget) {
  const auto graph = MustParse(R"(
    mesh [dp=2]
    partitioned
    %x = input : f32[4]
    %w = parameter : f32[4]<dp> offloaded
    %reload = reload %w : f32[4]<dp>
    %shard = wait %reload : f32[4]<dp>
    %a = exp %x
    %cast = cast %shard (dtype=bf16) : bf16[4]<dp>
    %b = sin %a
    %gather = all_gather %cast
    %whole = wait %gather
    %offload = offload %a : f32[4] offloaded
    %stored = wait %offload : f32[4] offloaded
    %c = sin %b
    output c = %c
    output whole = %whole)");
  RunExactly({OverlapPass(0)}, *graph);
  EXPECT_EQ(Order(*graph), "reload shard a cast b gather offload stored c whole");
}

TEST(Bucket, ClosesTheFirstEarlyAndGathersInTheOrderOfUse) {
  const auto graph = Build({.layers = {3, 1, 2, 6, 5, 4}});
  RunExactly(
      {BucketPass({.first_bucket_bytes = 128, .bucket_bytes = 192, .least_overlapped_bytes = 0})},
      *graph);
  EXPECT_EQ(Groups(*graph, "reduce_scatter"), "g4,g5 g6,g2,g1 g3");
  EXPECT_THAT(Groups(*graph, "all_gather"),
              ::testing::AllOf(HasSubstr("n3,n1"), HasSubstr("n2,n6,n5")));
  EXPECT_THAT(Order(*graph), HasSubstr("g5 r4 d5"));
  EXPECT_EQ(Groups(*graph, "all_reduce"), "t6");
}

TEST(Bucket, LeavesLargeTensorsAloneAndSmallBucketsOnTheComputeStream) {
  auto graph = Build({.zero = 0});
  RunExactly({BucketPass(kSmallBuckets)}, *graph);
  EXPECT_THAT(Order(*graph), HasSubstr("g2 r2 d2 g1 r1 d1 g3 r3 sum1 q1"));
  graph = Build({.zero = 0});
  RunExactly({BucketPass()}, *graph);
  EXPECT_THAT(Order(*graph), HasSubstr("g3 r2 sum2 sum1 sum3 q1"));
}

TEST(Bucket, KeepsUnlikeReductionsApart) {
  // Whether the reduction of `b` joins that of `a`.
  const auto merges = [](std::string_view type, std::string_view attached, bool for_update = true) {
    const auto graph = MustParse(absl::StrCat(R"(
      mesh [dp=2, tp=2]
      partitioned
      %lr = input : f32[]
      %w = parameter : f32[2]
      %v = parameter : f32[2]
      %a = input : f32[2]<_ | sum dp>
      %b = input : )",
                                              type, R"(
      %ra = all_reduce %a
      %sa = wait %ra
      %rb = all_reduce %b )",
                                              attached, R"(
      %sb = wait %rb
      %gb = cast %sb (dtype=f32)
      %other = sin %)",
                                              for_update ? "lr" : "gb", R"(
      %nw, %nv = sgd %lr, %lr, %w, %v, %sa, %gb
      output other = %other
      update %w = %nw
      update %v = %nv)"));
    RunExactly({BucketPass()}, *graph);
    return autograd::CountNodes(*graph, "all_reduce") == 1;
  };
  EXPECT_TRUE(merges("f32[2]<_ | sum dp>", ""));
  EXPECT_FALSE(merges("bf16[2]<_ | sum dp>", ""));
  EXPECT_FALSE(merges("f32[2]<_ | sum tp>", ""));
  EXPECT_FALSE(merges("f32[2]<_ | max dp>", ""));
  EXPECT_FALSE(merges("f32[2]<_ | sum dp>", "microbatch 1"));
  EXPECT_FALSE(merges("f32[2]<_ | sum dp>", "after %ra"));
  EXPECT_FALSE(merges("f32[2]<_ | sum dp>", "after %sa"));
  EXPECT_FALSE(merges("f32[2]<_ | sum dp>", "", /*for_update=*/false));
}

TEST(Bucket, CountsTheBytesOfTheElementType) {
  const auto graph = MustParse(R"(
    mesh [dp=2]
    partitioned
    %lr = input : f32[]
    %w = parameter : f32[4]
    %a = input : bf16[4]<_ | sum dp>
    %ra = all_reduce %a
    %rb = all_reduce %a
    %sa = wait %ra
    %sb = wait %rb
    %sum = add %sa, %sb
    %g = cast %sum (dtype=f32)
    %new = sgd %lr, %lr, %w, %g
    update %w = %new)");
  EXPECT_THAT(BucketPass({.bucket_bytes = 0}).run(*graph), FailsWith("more than 0"));
  RunExactly({BucketPass({.first_bucket_bytes = 8})}, *graph);
  EXPECT_EQ(Groups(*graph, "all_reduce"), "a a");
  RunExactly({BucketPass({.first_bucket_bytes = 9})}, *graph);
  EXPECT_EQ(Groups(*graph, "all_reduce"), "a,a");
}

TEST(SplitUpdates, OrdersThePartsByNextUse) {
  const auto graph = Build({});
  EXPECT_THAT(RunPasses({SplitUpdatesPass()}, *graph), FailsWith("needs bucket"));
  RunExactly({BucketPass(kSmallBuckets), SplitUpdatesPass()}, *graph);
  EXPECT_THAT(Order(*graph), EndsWith("scale s3 n3 a3 s1 n1 a1 s2 n2 a2 whole1 whole2 whole3"));
}

TEST(SplitUpdates, SplitsAnyOptimizerByItsReductions) {
  const auto graph = MustParse(R"(
    mesh [dp=2]
    partitioned
    %lr = input : f32[]
    %u = parameter : f32[2]
    %v = parameter : f32[2]
    %w = parameter : f32[2]
    %a = input : f32[2]<_ | sum dp>
    %y = sin %v
    %ru, %rw = all_reduce %a, %a
    %gu = wait %ru
    %gw = wait %rw
    %rv = all_reduce %a
    %gv = wait %rv
    %nu, %nv, %nw = sgd %lr, %lr, %u, %v, %w, %gu, %gv, %gw
    output y = %y
    update %u = %nu
    update %v = %nv
    update %w = %nw)");
  RunExactly({BucketPass(), SplitUpdatesPass()}, *graph);
  EXPECT_EQ(Groups(*graph, "sgd"), "lr,lr,v,gv lr,lr,u,w,gu,gw");
}

TEST(RemoveDeadCopies, KeepsOnlyCopiesThatChangeSomething) {
  const auto graph = MustParse(R"(
    mesh [dp=2]
    partitioned
    %w = parameter : f32[4]
    %s = state : f32[4] offloaded
    %same = identity %w
    %still = assemble %same
    %shard = assemble %still : f32[4]<dp>
    %in = reload %s
    %here = wait %in
    %out = offload %here : f32[4] offloaded
    %there = wait %out : f32[4] offloaded
    update %w = %still
    update %s = %there
    output shard = %shard)");
  RunExactly({RemoveDeadCopiesPass()}, *graph);
  EXPECT_EQ(Order(*graph), "shard");
  EXPECT_EQ(graph->outputs().size(), 1);
}

}  // namespace
}  // namespace weft::itergraph
