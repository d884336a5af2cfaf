#include "trainer/planner/search/fewer_layers.h"

#include <vector>

#include "absl/strings/str_cat.h"
#include "autograd/ir/verifier.h"
#include "autograd/ops/ops.h"
#include "autograd/testing/meaning.h"
#include "autograd/testing/status_matchers.h"

namespace weft::trainer {
namespace {

std::unique_ptr<Graph> ResidualMlp(const std::vector<int64_t>& widths) {
  auto graph = std::make_unique<Graph>();
  Builder b(graph.get());
  Tensor x = MatMul(b.Input("x", F32({4, 3})), b.Parameter("stem", F32({3, 8})));
  for (size_t i = 0; i < widths.size(); ++i) {
    const Tensor hidden = Tanh(MatMul(x, b.Parameter(absl::StrCat("up", i), F32({8, widths[i]}))));
    x = x + MatMul(hidden, b.Parameter(absl::StrCat("down", i), F32({widths[i], 8})));
  }
  b.Output("loss", Sum(MatMul(x, b.Parameter("head", F32({8, 5})))));
  return graph;
}

TEST(FewerLayers, KeepsTheEndsAndSoManyLayers) {
  const auto deep = ResidualMlp(std::vector<int64_t>(9, 16));
  EXPECT_TRUE(HasLayersAlike(*deep, 9));
  const auto two = WithFewerLayers(*deep, 9, 2);
  ASSERT_OK(Verify(*two));
  EXPECT_EQ(autograd::CountNodes(*two, "matmul"), 1 + 2 * 2 + 1);
  EXPECT_EQ(two->inputs().size(), 1 + 6);
}

TEST(FewerLayers, LayersThatDifferAreNotAlike) {
  EXPECT_FALSE(HasLayersAlike(*ResidualMlp({16, 16, 64, 64, 16, 16}), 6));
  EXPECT_FALSE(HasLayersAlike(*ResidualMlp({16, 16, 16}), 12));
}

}  // namespace
}  // namespace weft::trainer
