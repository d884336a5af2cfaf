#include "runtime/cpu/kernels/fusion.h"

#include <cmath>
#include <limits>
#include <memory>
#include <string>

#include "autograd/ops/ops.h"
#include "autograd/passes/cleanup.h"
#include "autograd/passes/fuse.h"
#include "autograd/passes/recompute_fused.h"
#include "autograd/reference/compare.h"
#include "autograd/testing/fusable_chains.h"
#include "autograd/testing/meaning.h"
#include "autograd/testing/status_matchers.h"
#include "autograd/text/text.h"
#include "hwy/targets.h"
#include "runtime/testing/thread_ranks.h"

namespace weft::runtime {
namespace {

using autograd::CountNodes;
using autograd::Dice;

std::vector<Pass> FusionPasses() {
  return {DeadCodePass(), autograd::RecomputeFusedPass(CpuFusionTarget()), DeadCodePass(),
          autograd::FusePass(CpuFusionTarget()), DeadCodePass()};
}

Literals OutputsOnCpu(const Graph& graph, const Literals& inputs) {
  Evaluation results;
  EXPECT_OK(OnAllRanks({&graph}, 1, [&](Executor& executor) -> absl::Status {
    WEFT_RETURN_IF_ERROR(WriteInputs(executor, 0, inputs));
    WEFT_RETURN_IF_ERROR(executor.Run(0));
    WEFT_ASSIGN_OR_RETURN(results, ReadResults(executor, 0));
    return absl::OkStatus();
  }));
  return results.outputs;
}

// Runs a test once for each instruction set that this processor has.
class FusionTest : public testing::TestWithParam<int64_t> {
 protected:
  FusionTest() { hwy::SetSupportedTargetsForTest(GetParam()); }
  ~FusionTest() override { hwy::SetSupportedTargetsForTest(0); }
};

std::vector<int64_t> InstructionSets() {
  std::vector<int64_t> sets = {HWY_AVX3, HWY_AVX2, HWY_SSE2};
  std::erase_if(sets, [](int64_t set) { return (hwy::SupportedTargets() & set) == 0; });
  return sets;
}

INSTANTIATE_TEST_SUITE_P(, FusionTest, testing::ValuesIn(InstructionSets()));

TEST_P(FusionTest, RandomChainsMatchTheInterpreter) {
  const int draws = autograd::NumDraws(60);
  int fusions = 0;
  for (int seed = 0; seed < draws; ++seed) {
    Dice dice(seed + (GetParam() << 20));
    const auto graph = autograd::RandomFusableChains(dice, {.gradients = seed % 2 == 0});
    SCOPED_TRACE(ToText(*graph));
    ASSERT_OK(autograd::RunKeepingMeaning(FusionPasses(), *graph));
    fusions += CountNodes(*graph, "fusion");
    ASSERT_OK(CheckAgainstInterpreter(*graph, RandomInputs(*graph, seed), 1 + seed % 3))
        << ToText(*graph);
  }
  EXPECT_GT(fusions, draws);
}

TEST_P(FusionTest, ChainsOfSeveralBlocksMatchTheInterpreter) {
  for (const int64_t width : {3, 64, 100, 1100, 2080, 9000}) {
    Graph graph;
    Builder builder(&graph);
    const int64_t rows = 40'000 / width / 3;
    const Tensor x = builder.Input("x", F32({3, rows, width}));
    const Tensor y = Tanh(x) * builder.Input("table", F32({rows, width}));
    builder.Output("unit", y * Rsqrt(Mean(y * y, {-1}, true) + 1));
    const Tensor z =
        Sigmoid(builder.Input("z", F32({3, rows, width})) + builder.Input("bias", F32({width})));
    builder.Output("gated", z * builder.Input("gate", F32({3, 1, 1})));
    builder.Output("columns", Sum(z, {0, 1}));
    ASSERT_OK(RunPasses(FusionPasses(), graph).status());
    EXPECT_EQ(graph.nodes().size(), 2) << ToText(graph);
    EXPECT_OK(CheckAgainstInterpreter(graph, RandomInputs(graph, 1), 3)) << width;
  }
}

TEST(Fusion, WorksInPlaceOnARowThatReadsItsOwnFirstColumn) {
  const auto graph = autograd::MustParse(R"(
      %given = input : f32[2,5000]
      %x = transpose %given (permutation=[0,1])
      %first = slice %x (axis=1, begin=0, end=1)
      %y = sub %x, %first
      output y = %y)");
  ASSERT_OK(RunPasses(FusionPasses(), *graph).status());
  EXPECT_EQ(CountNodes(*graph, "fusion"), 1);
  EXPECT_OK(CheckAgainstInterpreter(*graph, RandomInputs(*graph, 1), 2));
}

TEST(Fusion, AnEpilogueMayIgnoreItsProduct) {
  const auto graph = autograd::MustParse(R"(
      %a = input : f32[64,512]
      %b = input : f32[512,64]
      %other = input : f32[64,64]
      %never = constant (values=[0], dtype=bool)
      %sums = matmul %a, %b
      %y = where %never, %sums, %other
      output y = %y)");
  ASSERT_OK(RunPasses(FusionPasses(), *graph).status());
  EXPECT_EQ(CountNodes(*graph, "product_fusion"), 1);
  EXPECT_OK(CheckAgainstInterpreter(*graph, RandomInputs(*graph, 1), 3));
}

// Backward finds the largest element of a row by comparing with the forward result, so a value must
// not depend on what it was fused with.
TEST(Fusion, ChangesNoBitInBF16) {
  for (int seed = 0; seed < autograd::NumDraws(80); ++seed) {
    Dice dice(seed);
    const auto graph = autograd::RandomFusableChains(dice, {.dtype = DType::kBF16});
    // Sums are left out, since their order may differ.
    const auto sums = [](const Node& node) {
      return node.op().product || (node.op().row_form && !node.HasAttribute("sizes"));
    };
    if (std::ranges::any_of(graph->nodes(), sums)) continue;
    const Literals inputs = RandomInputs(*graph, seed);
    const Literals expected = OutputsOnCpu(*graph, inputs);
    ASSERT_OK(RunPasses(FusionPasses(), *graph, {.verify = true}).status());
    for (const auto& [name, actual] : OutputsOnCpu(*graph, inputs))
      ASSERT_EQ(actual.data, expected.at(name).data) << ToText(*graph);
  }
}

TEST(Fusion, RandomChainsInBF16MatchTheInterpreter) {
  // A dozen steps, each with a few roundings of up to 2^-8.
  constexpr double kTolerance = 0x1p-5;
  for (int seed = 0; seed < autograd::NumDraws(60); ++seed) {
    Dice dice(seed);
    const auto graph = autograd::RandomFusableChains(dice, {.dtype = DType::kBF16});
    ASSERT_OK(RunPasses(FusionPasses(), *graph, {.verify = true}).status());
    ASSERT_OK(CheckAgainstInterpreter(*graph, RandomInputs(*graph, seed), 2, kTolerance))
        << ToText(*graph);
  }
}

TEST_P(FusionTest, FunctionsAreAccurateOverTheirWholeRange) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  std::vector<double> x = {0,    kInfinity, -kInfinity, std::numeric_limits<double>::quiet_NaN(),
                           88.5, 88.75};
  for (float size = 1e-12F; size < 1e12F; size *= 1.03F) x.insert(x.end(), {size, -size});
  const Literals inputs = {{"x", Literal({std::ssize(x)}, x)}};
  for (const std::string op :
       {"exp", "log", "tanh", "sigmoid", "erf", "sin", "cos", "rsqrt", "expm1", "log1p", "floor"}) {
    const auto graph = autograd::MustParse(
        absl::StrCat("%x = input : f32[", x.size(), "]\n%y = ", op, " %x\noutput y = %y"));
    ASSERT_OK_AND_ASSIGN(Evaluation exact, Interpret(*graph, inputs));
    const Literal actual = OutputsOnCpu(*graph, inputs).at("y");
    for (int64_t i = 0; i < actual.size(); ++i) {
      const auto expected = static_cast<float>(exact.outputs["y"][i]);
      // Near its zeros, a sine is only as exact as the angle's reduction.
      const double slack =
          op == "sin" || op == "cos" ? 1e-9 * std::min(std::abs(x[i]), 100.0) : 2e-38;
      if (std::isfinite(expected)) {
        ASSERT_NEAR(actual[i], expected, 6e-7 * std::abs(expected) + slack) << op << " " << x[i];
      } else {
        ASSERT_THAT(actual[i], testing::NanSensitiveDoubleEq(expected)) << op << " " << x[i];
      }
    }
  }
}

TEST_P(FusionTest, SoftmaxTakesRowsThatAreNotFinite) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();
  const auto graph =
      autograd::MustParse("%x = input : f32[5,2]\n%y = softmax %x (axis=-1)\noutput y = %y");
  const Literal x({5, 2}, {-kInfinity, -kInfinity, -kInfinity, 2, kNaN, 2, 900, 900, kInfinity, 2});
  EXPECT_THAT(
      OutputsOnCpu(*graph, {{"x", x}}).at("y").data,
      testing::Pointwise(testing::NanSensitiveDoubleEq(),
                         std::vector<double>{kNaN, kNaN, 0, 1, kNaN, kNaN, 0.5, 0.5, kNaN, kNaN}));
}

TEST(Fusion, NormsKeepTheirDigitsWithALargeMeanAndASmallVariance) {
  const auto graph = autograd::MustParse(R"(
      %x = input : f32[2,1000]
      %w = input : f32[1000]
      %y, %mean, %rstd = layer_norm %x, %w, %w (eps=1e-12)
      output rstd = %rstd)");
  Literals inputs = RandomInputs(*graph, 1);
  for (double& x : inputs["x"].data) x = static_cast<float>(1000 + x);
  EXPECT_OK(CheckAgainstInterpreter(*graph, inputs, 1));
}

TEST(Fusion, ARegionThatDoesNotWorkByRowsIsRefused) {
  const auto graph = autograd::MustParse(R"(
      %x = input : f32[3,4]
      %y = fusion %x {
        %in = input : f32[3,4]
        %columns = reduce_sum %in (axes=[0])
        %out = sub %in, %columns
        output out = %out
      }
      output y = %y)");
  EXPECT_THAT(CheckAgainstInterpreter(*graph, RandomInputs(*graph, 1), 1),
              FailsWith("does not work row by row"));
}

}  // namespace
}  // namespace weft::runtime
