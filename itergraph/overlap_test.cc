#include "itergraph/overlap.h"

#include <string>

#include "autograd/base/testing.h"
#include "autograd/testing/meaning.h"

namespace weft {
namespace {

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
  ASSERT_OK(RunKeepingMeaning({OverlapPass(/*least_bytes=*/0)}, *graph));
  std::string order;
  for (const Node& node : graph->nodes()) order += node.result()->name() + " ";
  EXPECT_EQ(order, "part start a b gather sum y whole ");
}

}  // namespace
}  // namespace weft
