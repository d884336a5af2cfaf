#include "sharding/params/whole_matrices.h"

#include <algorithm>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "autograd/gradient/optimizer.h"
#include "autograd/passes/cleanup.h"
#include "autograd/testing/meaning.h"
#include "autograd/testing/status_matchers.h"
#include "sharding/completion.h"
#include "sharding/params/zero.h"
#include "sharding/partition.h"

namespace weft::sharding {
namespace {

// Muon's step for `count` weights of one `type`.
std::unique_ptr<Graph> MuonStep(std::string_view mesh, std::string_view type, int count, int zero,
                                const WholeMatrixOptions& options = {}) {
  const std::string_view shape = type.substr(0, type.find('<'));
  std::string text = absl::StrCat("mesh ", mesh, "\n%y0 = input : ", shape, "\n");
  for (int i = 1; i <= count; ++i) {
    absl::StrAppend(&text, "%w", i, " = parameter : ", type, "\n%z", i, " = add %y", i - 1, ", %w",
                    i, "\n%y", i, " = sin %z", i, "\n");
  }
  absl::StrAppend(&text, "%loss = sum_squares %y", count, "\noutput loss = %loss");
  auto graph = autograd::MustParse(text);
  EXPECT_OK(AddTrainingStep(*graph, {.optimizer = NamedOptimizer{"muon"}, .clip_norm = 1}));
  EXPECT_OK(autograd::RunKeepingMeaning({DeadCodePass(), CompletionPass(), ShardStatePass({zero}),
                                         ShareMatricesPass(options), PartitionPass()},
                                        *graph));
  return graph;
}

TEST(ShareMatrices, AStackHasOneMatrixForEachRankIfTheyAreLarge) {
  const auto graph = MuonStep("[dp=2, tp=2]", "f32[4,6]<_, tp>", 10, 1, {.stack_bytes = 1});
  std::vector<int64_t> stacked;
  for (const Node& node : graph->nodes()) {
    if (node.Is("concat") && node.result()->rank() == 3)
      stacked.push_back(node.result()->shape()[0]);
    if (node.op().product) EXPECT_EQ(node.result()->LargestShard()[0], 1);
  }
  EXPECT_THAT(stacked, ::testing::ElementsAre(4, 4, 2));
  // The new weights are gathered, and no stack is.
  EXPECT_EQ(autograd::CountNodes(*graph, "all_gather"), 10);
}

TEST(ShareMatrices, AParameterThatIsAStackIsSharedOutByItself) {
  const auto graph = MuonStep("[dp=2, ep=2]", "f32[8,3,5]<ep, _, _>", 1, 0);
  int products = 0;
  for (const Node& node : graph->nodes()) {
    if (!node.op().product) continue;
    ++products;
    for (int rank = 0; rank < 4; ++rank) EXPECT_EQ(node.result()->WindowOn(rank)->shape[1], 2);
  }
  EXPECT_EQ(products, 15);
  EXPECT_EQ(autograd::CountNodes(*graph, "all_to_all"), 0);
}

TEST(ShareMatrices, KeepsTheMeaningOfUnevenAndEmptyShards) {
  for (int zero = 0; zero <= 3; ++zero) {
    MuonStep("[dp=3, cp=2, tp=2]", "f32[5,2]<tp, _>", 2, zero);
    MuonStep("[dp=2, tp=4]", "f32[3,1,5]<_, _, tp(2,2)>", 3, zero);
  }
}

}  // namespace
}  // namespace weft::sharding
