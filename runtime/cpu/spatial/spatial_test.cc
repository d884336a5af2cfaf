// Convolution and pooling on drawn shapes, large enough to be shared among threads in every way.
#include <sched.h>

#include <array>
#include <cstdlib>
#include <limits>

#include "autograd/gradient/gradient.h"
#include "autograd/ops/convolution.h"
#include "autograd/ops/ops.h"
#include "autograd/testing/op_graphs.h"
#include "autograd/testing/random_graph.h"
#include "autograd/testing/status_matchers.h"
#include "autograd/text/text.h"
#include "runtime/cpu/math/thread_pool.h"
#include "runtime/testing/thread_ranks.h"

namespace weft::runtime {
namespace {

using autograd::Dice;

// Adds `y` and its gradients with respect to `inputs` as outputs.
void OutputWithGradients(Tensor y, const std::vector<Tensor>& inputs) {
  Builder& builder = y.builder();
  builder.Output("y", y);
  const std::vector<Tensor> gradients =
      VectorJacobianProduct({y}, {builder.Input("dy", y.type())}, inputs);
  for (size_t i = 0; i < inputs.size(); ++i) builder.Output(absl::StrCat("d", i), gradients[i]);
  ASSERT_OK(builder.status());
}

// Draws a window for each of one to three axes, and extents that it fits in.
struct Drawn {
  explicit Drawn(Dice& dice) : sliding{{}, {}, {}} {
    for (int64_t axes = dice.Pick(std::array{1, 2, 2, 3}), i = 0; i < axes; ++i) {
      window.push_back(dice.Roll(1, axes == 3 ? 2 : 3));
      sliding.stride.push_back(dice.Roll(1, 3));
      sliding.dilation.push_back(dice.Pick(std::array{1, 1, 2}));
      const int64_t reach = (window.back() - 1) * sliding.dilation.back() + 1;
      sliding.padding.push_back(dice.Roll(0, reach / 2));
      extents.push_back(reach + dice.Roll(0, 8 / axes));
    }
  }

  Shape Image(int64_t batch, int64_t channels) const {
    Shape shape = {batch};
    shape.insert(shape.end(), extents.begin(), extents.end());
    shape.push_back(channels);
    return shape;
  }

  Shape window, extents;
  Sliding sliding;
};

TEST(Convolution, MatchesTheInterpreterHoweverItIsSplit) {
  for (int seed = 0; seed < 40; ++seed) {
    Dice dice(seed);
    const Drawn drawn(dice);
    const DType dtype = seed % 3 == 0 ? DType::kBF16 : DType::kF32;
    const int64_t groups = dice.Pick(std::array{1, 1, 1, 3, 70, 70});
    const auto channels = [&] {
      return groups > 3 ? 1 + seed % 4 / 3 : dice.Pick(std::array{3, 17, 40});
    };
    Shape weight_shape = {groups * channels(), channels()};
    weight_shape.insert(weight_shape.end(), drawn.window.begin(), drawn.window.end());
    Graph graph;
    Builder builder(&graph);
    const Tensor x =
        builder.Input("x", {dtype, drawn.Image(dice.Roll(1, 3), groups * weight_shape[1])});
    const Tensor weight = builder.Input("w", {dtype, weight_shape});
    OutputWithGradients(Convolution(x, weight, drawn.sliding, groups), {x, weight});
    const int threads = static_cast<int>(dice.Roll(1, 4));
    EXPECT_OK(
        CheckAgainstInterpreter(graph, RandomInputs(graph, seed), threads,
                                dtype == DType::kBF16 ? autograd::kBFloat16CaseTolerance : 1e-5))
        << threads << " threads\n"
        << ToText(graph);
  }
}

TEST(Convolution, AWideGradientIsNeverRounded) {
  const auto graph = autograd::OpCase{"graph", R"(
      %x = input : bf16[4,9,9,16]
      %dy = input : bf16[4,9,9,32]
      %dw = convolution_weight_grad %dy, %x (padding=[1], size=[3,3], wide=true))"}
                         .Build();
  for (const int threads : {1, 2})
    EXPECT_OK(CheckAgainstInterpreter(*graph, RandomInputs(*graph, 1), threads));
}

TEST(Convolution, OfAnEmptyShardIsZero) {
  const auto graph = autograd::OpCase{"graph", R"(
      %x = input : f32[0,4,3]
      %dw = convolution_weight_grad %x, %x (padding=[1], size=[3]))"}
                         .Build();
  EXPECT_OK(CheckAgainstInterpreter(*graph, RandomInputs(*graph, 1), 2));
}

TEST(Convolution, LeavesThreadsOnAllTheirCoresUnderOmpProcBind) {
  const auto run = [] {
    setenv("OMP_PROC_BIND", "true", 1);
    const int before = AvailableCores();
    const auto graph = autograd::OpCase{"graph", R"(
        %x = input : f32[1,4,3]
        %w = input : f32[2,3,3]
        %y = convolution %x, %w)"}
                           .Build();
    const absl::Status status =
        OnAllRanks({graph.get()}, 1, [&](Executor& executor) -> absl::Status {
          absl::Status ran = executor.Run(0);
          cpu_set_t cores;
          sched_getaffinity(0, sizeof(cores), &cores);
          return CPU_COUNT(&cores) >= before ? ran : absl::InternalError("the thread is pinned");
        });
    std::exit(status.ok() ? 0 : 1);
  };
  // In a new process, where OpenMP has yet to read its settings.
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(run(), testing::ExitedWithCode(0), "");
}

TEST(Pooling, MatchesTheInterpreter) {
  for (int seed = 0; seed < 40; ++seed) {
    Dice dice(seed);
    const Drawn drawn(dice);
    Graph graph;
    Builder builder(&graph);
    // bf16 has few values, so it has many ties.
    const Tensor x = builder.Input("x", {seed % 2 == 0 ? DType::kBF16 : DType::kF32,
                                         drawn.Image(3, dice.Pick(std::array{1, 16, 37, 600}))});
    const Pooling pooling = {drawn.window, drawn.sliding, dice.OneIn(2)};
    const Shape size(drawn.window.size(), dice.Roll(2, 4));
    const Maxima maxima = seed % 3 == 0 ? AdaptiveMaxPool(x, size) : MaxPool(x, pooling);
    builder.Output("positions", maxima.positions);
    builder.Output("mean", AveragePool(x, pooling, dice.OneIn(2)));
    OutputWithGradients(maxima.values, {x});
    EXPECT_OK(CheckAgainstInterpreter(graph, RandomInputs(graph, seed), 3,
                                      seed % 2 == 0 ? autograd::kBFloat16CaseTolerance : 1e-5))
        << ToText(graph);
  }
}

TEST(Pooling, AMaximumKeepsNaNAndFindsMinusInfinity) {
  constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();
  constexpr double kLow = -std::numeric_limits<double>::infinity();
  const auto graph = autograd::OpCase{"graph", R"(
      %x = input : f32[1,8,1]
      %y, %at = max_pool %x (size=[4], window=[2], stride=[2]))"}
                         .Build();
  const Literals inputs = {{"x", Literal({1, 8, 1}, {kNaN, 1, 1, kNaN, kLow, kLow, 2, 2})}};
  EXPECT_THAT(Interpret(*graph, inputs).value().outputs["at"].data,
              testing::ElementsAre(0, 3, 4, 6));
  EXPECT_OK(CheckAgainstInterpreter(*graph, inputs, 1));
}

}  // namespace
}  // namespace weft::runtime
