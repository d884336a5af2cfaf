// Muon through the engine's API, and how its work is shared out in the compiled programs.
#include <algorithm>
#include <cmath>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "autograd/ops/experts.h"
#include "autograd/ops/ops.h"
#include "autograd/testing/status_matchers.h"
#include "trainer/compiler/programs.h"
#include "trainer/engine/engine.h"

namespace weft::trainer {
namespace {

// What five Newton-Schulz steps make of a singular value.
double AfterNewtonSchulz(double s) {
  for (int step = 0; step < 5; ++step)
    s = 3.4445 * s - 4.775 * std::pow(s, 3) + 2.0315 * std::pow(s, 5);
  return s;
}

TEST(Muon, OrthogonalisesEachMatrixOfAStackApart) {
  Graph graph;
  Builder b(&graph);
  b.Output("loss", Sum(b.Input("x", F32({1, 2, 6})) * b.Parameter("w", F32({2, 6}))));
  const auto create = [&](const Shape& stored, Precision precision = Precision::kFloat32) {
    EngineOptions options = {
        .training = TrainingSpec{.optimizer = NamedOptimizer{"muon"},
                                 .stored_shape = [stored](const Value&) { return stored; }}};
    options.precision = precision;
    options.initializer = [](const Value&, const Window&, std::span<float> values) {
      std::ranges::fill(values, 0);
      return absl::OkStatus();
    };
    return Engine::Create(b, options);
  };
  ASSERT_OK_AND_ASSIGN(const auto engine, create({2, 2, 3}));
  // Two matrices of two rows, whose singular values are 3 and 4, and 50 and 120.
  const std::vector<float> gradient = {3, 0, 0, 0, 0, -4, 0, 50, 0, 120, 0, 0};
  ASSERT_OK(engine->Step({{"x", gradient}}, 1));
  ASSERT_OK(engine->Step({{"x", std::vector<float>(12, NAN)}}, 1));  // Skipped.
  const std::vector<float> weights = engine->Read("w")->floats;
  for (size_t i = 0; i < gradient.size(); ++i) {
    const double direction = AfterNewtonSchulz(gradient[i] / (i < 6 ? 5.0 : 130.0));
    EXPECT_NEAR(weights[i], -0.2 * std::sqrt(3) * direction, 1e-4) << i;
    EXPECT_NEAR(engine->Read("w.muon_momentum")->floats[i], 0.05 * gradient[i], 1e-5);
  }

  // The iteration magnifies the rounding of bfloat16 to several percent.
  ASSERT_OK_AND_ASSIGN(const auto narrow, create({2, 2, 3}, Precision::kBFloat16));
  ASSERT_OK(narrow->Step({{"x", gradient}}, 1));
  EXPECT_NE(narrow->Read("w")->floats, weights);
  EXPECT_THAT(narrow->Read("w")->floats, ::testing::Pointwise(::testing::FloatNear(0.03), weights));

  EXPECT_THAT(create({12}), FailsWith("w: it is not a matrix"));
  EXPECT_THAT(create({3, 2, 2}), FailsWith("does not divide into"));
}

constexpr int kProductsForEachMatrix = 15;

// Each product of the update reads a stack of whole matrices, or of their Gram matrices.
std::vector<int64_t> NewtonSchulzProductsByRank(const Graph& step) {
  std::vector<int64_t> products(step.mesh().size());
  for (const Node& node : step.nodes()) {
    const auto is_product = [](const Node& each) { return each.op().product; };
    const bool multiplies =
        is_product(node) ||
        (!node.regions().empty() && std::ranges::any_of(node.regions()[0]->nodes(), is_product));
    if (node.origin().part != StepPart::kUpdate || !multiplies) continue;
    const Value& stack = *node.operand(0);
    EXPECT_EQ(stack.dtype(), DType::kBF16);
    for (int64_t rank = 0; rank < std::ssize(products); ++rank) {
      const std::optional<Window> held = stack.WindowOn(rank);
      if (!held) continue;
      const ShapeView shape = held->shape;
      EXPECT_EQ(shape.last(2), ShapeView(stack.shape()).last(2));
      products[rank] += NumElements(shape.first(shape.size() - 2));
    }
  }
  return products;
}

TEST(Muon, EachMatrixIsOrthogonalisedOnceAndTheRanksShareThemEvenly) {
  constexpr int kBlocks = 12;
  struct Case {
    int64_t pp, dp, tp;
    int zero;
  };
  for (const auto& [pp, dp, tp, zero] :
       std::vector<Case>{{1, 3, 1, 0}, {1, 1, 4, 0}, {1, 3, 2, 0}, {1, 2, 2, 1}, {2, 3, 2, 3}}) {
    SCOPED_TRACE(absl::StrCat("pp ", pp, ", dp ", dp, ", tp ", tp, ", zero ", zero));
    Graph graph(Mesh({{"dp", dp}, {"tp", tp}}));
    Builder b(&graph);
    Tensor x = b.Input("x", F32({12, 8}));
    for (int i = 0; i < kBlocks; ++i) {
      if (pp > 1) b.origin().stage = i * pp / kBlocks;
      const Tensor up = Mark(b.Parameter(absl::StrCat("up", i), F32({8, 20})),
                             {graph.mesh(), {{}, {{Cut::Along(graph.mesh(), 1)}}}});
      x = MatMul(Tanh(MatMul(x, up)), b.Parameter(absl::StrCat("down", i), F32({20, 8})));
    }
    b.Output("loss", Sum(x * x));
    EngineOptions options = {.training = TrainingSpec{.optimizer = NamedOptimizer{"muon"}}};
    options.mesh = Mesh({{"pp", pp}, {"dp", dp}, {"tp", tp}});
    options.precision = Precision::kBFloat16;
    options.microbatches = 2;
    options.zero = zero;
    ASSERT_OK_AND_ASSIGN(const Programs programs, CompilePrograms(graph, options, 1 << 30));
    EXPECT_THAT(NewtonSchulzProductsByRank(programs.main()),
                ::testing::Each(2 * kBlocks * kProductsForEachMatrix / (pp * dp * tp)));
  }
}

TEST(Muon, EachExpertIsOrthogonalisedOnceAmongTheRanksThatHoldIt) {
  constexpr int kLayers = 8;
  struct Case {
    int64_t experts, pp, dp, ep, tp;
    int zero;
  };
  for (const auto& [experts, pp, dp, ep, tp, zero] : std::vector<Case>{
           {4, 1, 2, 2, 1, 0}, {5, 1, 3, 3, 2, 0}, {4, 1, 4, 2, 2, 1}, {7, 2, 4, 2, 2, 3}}) {
    SCOPED_TRACE(absl::StrCat(experts, " experts, ep ", ep, ", zero ", zero));
    Graph graph(Mesh({{"dp", dp}, {"tp", tp}}));
    Builder b(&graph);
    const Layout shared = {graph.mesh(), {{{Cut{0, ep, 1}}}, {{Cut::Along(graph.mesh(), 1)}}, {}}};
    Tensor x = b.Input("x", F32({12, 2, 8}));
    const Tensor choices = b.Input("choices", I32({12, 2}));
    for (int i = 0; i < kLayers; ++i) {
      if (pp > 1) b.origin().stage = i * pp / kLayers;
      const Tensor stack = Mark(b.Parameter(absl::StrCat("w", i), F32({experts, 8, 8})), shared);
      x = Tanh(GroupedMatMul(x, stack, choices));
    }
    b.Output("loss", Sum(x * x));
    EngineOptions options = {.training = TrainingSpec{.optimizer = NamedOptimizer{"muon"}}};
    options.mesh = Mesh({{"pp", pp}, {"dp", dp}, {"tp", tp}});
    options.precision = Precision::kBFloat16;
    options.zero = zero;
    ASSERT_OK_AND_ASSIGN(const Programs programs, CompilePrograms(graph, options, 1 << 30));

    const std::vector<int64_t> products = NewtonSchulzProductsByRank(programs.main());
    std::vector<int64_t> by_share(ep);
    for (int64_t rank = 0; rank < std::ssize(products); ++rank)
      by_share[rank / tp % ep] += products[rank];
    for (int64_t share = 0; share < ep; ++share) {
      const int64_t each = CeilDiv(experts, ep);
      const int64_t held = std::min(each, experts - (share * each));
      EXPECT_EQ(by_share[share], kLayers * held * kProductsForEachMatrix) << share;
    }
  }
}

}  // namespace
}  // namespace weft::trainer
