#include "pipeline/microbatches.h"

#include "autograd/testing/meaning.h"
#include "autograd/testing/status_matchers.h"
#include "autograd/text/text.h"

namespace weft::pipeline {
namespace {

using autograd::MustParse;

TEST(SplitMicrobatches, CutsInsideEachReplicasShareAndLeavesWeightsAlone) {
  const auto graph = MustParse(R"(
    mesh [dp=2]
    %x = input : f32[8,4]<dp, ?>
    %w = parameter : f32[8,4]<dp, _>
    %y = mul %x, %w : f32[8,4]<dp, _>
    output y = %y)");
  ASSERT_OK(autograd::RunKeepingMeaning({SplitMicrobatchesPass(3)}, *graph));
  EXPECT_EQ(ToText(*graph), R"(mesh [microbatch=3, dp=2]
%x = input : f32[8,4]<dp, ?>
%w = parameter : f32[8,4]<dp, _>
%0 = identity %x : f32[8,4]<dp*microbatch, ?>
%y = mul %0, %w : f32[8,4]<dp*microbatch, _>
output y = %y
)");
}

TEST(Unroll, AMeanOverTheBatchComesFirstAndTotalsRun) {
  const auto graph = MustParse(R"(
    mesh [microbatch=2]
    partitioned
    %x = input : f32[5]
    %piece = assemble %x : f32[5]<microbatch>
    %e = exp %piece : f32[5]<microbatch>
    %part = reduce_max %piece (axes=[0]) : f32[]<| max microbatch>
    %start = all_reduce %part
    %top = wait %start
    %scaled = div %e, %top : f32[5]<microbatch>
    %gather = all_gather %scaled
    %y = wait %gather
    output y = %y)");
  ASSERT_OK(autograd::RunKeepingMeaning({UnrollMicrobatchesPass()}, *graph));
  std::string order;
  for (const Node& node : graph->nodes()) order += node.op().name + " ";
  EXPECT_EQ(order, "assemble reduce_max assemble reduce_max maximum exp div exp div assemble ");
  EXPECT_EQ(graph->mesh(), Mesh());
}

TEST(Unroll, RefusesWhatTimeCannotDo) {
  const auto graph = MustParse(R"(
    mesh [microbatch=2]
    partitioned
    %x = input : f32[4,4]
    %rows = assemble %x : f32[4,4]<microbatch, _>
    %start = all_to_all %rows : f32[4,4]<_, microbatch>
    %columns = wait %start : f32[4,4]<_, microbatch>)");
  EXPECT_THAT(RunPasses({UnrollMicrobatchesPass()}, *graph), FailsWith("line 6: all_to_all"));
  const auto unsaid = MustParse(
      "mesh [microbatch=2]\npartitioned\n%x = iota (size=4) : i32[4]<microbatch>\n%y = neg %x");
  EXPECT_THAT(RunPasses({UnrollMicrobatchesPass()}, *unsaid), FailsWith("line 4: neg"));
}

}  // namespace
}  // namespace weft::pipeline
