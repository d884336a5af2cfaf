// A convolutional network with batch norm, in each kind of layout.
#include <cmath>
#include <limits>
#include <memory>
#include <string>
#include <vector>

#include "autograd/ops/convolution.h"
#include "autograd/ops/ops.h"
#include "autograd/testing/status_matchers.h"
#include "autograd/text/text.h"
#include "trainer/engine/engine.h"

namespace weft::trainer {
namespace {

class ConvolutionalNetwork {
 public:
  static constexpr int64_t kImages = 6;
  static constexpr int64_t kChannels = 4;

  explicit ConvolutionalNetwork(const EngineOptions& options) {
    Graph graph(options.mesh.value_or(Mesh()));
    Builder b(&graph);
    Tensor x = Normed(b.Input("images", F32({kImages, 5, 4, kChannels})), "first");
    b.Output("normed", x);
    for (const std::string name : {"second", "third"}) {
      Tensor weight = b.Parameter(name, F32({kChannels, kChannels, 3, 3}));
      if (graph.mesh().FindAxis("tp"))
        weight =
            Mark(weight, *ParseLayout(name == "second" ? "tp,_,_,_" : "_,tp,_,_", graph.mesh()));
      x = x + Relu(Normed(Convolution(x, weight, {.padding = {1}}), name));
    }
    x = AdaptiveAveragePool(MaxPool(x, {{2}, {.stride = {2}}, /*ceil_mode=*/true}).values, {1, 1});
    b.Output("loss", CrossEntropy(Reshape(x, {kImages, -1}), b.Input("labels", I32({kImages}))));
    engine = Engine::Create(b, options).value();
    for (size_t i = 0; i < images.size(); ++i) images[i] = 3 + std::sin(static_cast<float>(i * i));
  }

  double Step() {
    return engine->Step({{"images", images}, {"labels", labels}}, 0.01).value().loss;
  }
  Outputs Evaluate() { return engine->Evaluate({{"images", images}, {"labels", labels}}).value(); }
  std::vector<float> Read(std::string_view name) { return engine->Read(name).value().floats; }

  // The losses of three steps and of an evaluation, and then the last running statistics.
  std::vector<float> History() {
    std::vector<float> history;
    history.reserve(4 + 2 * kChannels);
    for (int step = 0; step < 3; ++step) history.push_back(static_cast<float>(Step()));
    for (const auto& more : {Evaluate()["loss"].floats, Read("third.mean"), Read("third.variance")})
      history.insert(history.end(), more.begin(), more.end());
    return history;
  }

  std::unique_ptr<Engine> engine;
  std::vector<float> images = std::vector<float>(kImages * 20 * kChannels);
  std::vector<int32_t> labels = {0, 3, 1, 2, 2, 0};

 private:
  static Tensor Normed(Tensor x, const std::string& name) {
    Builder& b = x.builder();
    const TensorType type = F32({kChannels});
    const RunningStatistics old = {b.State(name + ".mean", type),
                                   b.State(name + ".variance", type)};
    const BatchNormResults results =
        BatchNorm(x, b.Parameter(name + ".gain", type) + 1, b.Parameter(name + ".bias", type), old,
                  {.momentum = 0.5});
    b.Update(old.mean, results.running.mean);
    b.Update(old.variance, results.running.variance);
    return results.y;
  }
};

TEST(BatchNorm, SeesTheWholeBatchInAnyLayout) {
  const std::vector<float> expected = ConvolutionalNetwork({}).History();
  const std::vector<EngineOptions> layouts = {
      {.mesh = Mesh({{"dp", 4}}), .zero = 3},
      {.mesh = Mesh({{"dp", 2}, {"tp", 2}}), .zero = 1},
      {.microbatches = 4},
      {.microbatches = 2, .recompute = Recompute::kFull},
      {.mesh = Mesh({{"pp", 2}}), .microbatches = 3},
      {.mesh = Mesh({{"pp", 2}, {"dp", 2}}), .microbatches = 2, .schedule = {"zb-v"}, .zero = 2},
  };
  for (size_t i = 0; i < layouts.size(); ++i) {
    EXPECT_THAT(ConvolutionalNetwork(layouts[i]).History(),
                testing::Pointwise(testing::FloatNear(1e-4), expected))
        << "layout " << i;
  }
}

TEST(BatchNorm, UpdatesItsStatisticsOnceAStepAndEvaluatesWithThem) {
  ConvolutionalNetwork network({.microbatches = 2, .recompute = Recompute::kFull});
  constexpr int64_t kChannels = ConvolutionalNetwork::kChannels;
  const double rows = static_cast<double>(network.images.size()) / kChannels;
  double sum = 0;
  double squares = 0;
  for (size_t i = 0; i < network.images.size(); i += kChannels) {
    sum += network.images[i];
    squares += static_cast<double>(network.images[i]) * network.images[i];
  }
  // State starts at zero, and the momentum is a half.
  const double mean = sum / rows / 2;
  const double variance = (squares - sum * sum / rows) / (rows - 1) / 2;
  network.Step();
  const float normed = network.Evaluate()["normed"].floats[0];
  EXPECT_NEAR(network.Read("first.mean")[0], mean, 1e-6);
  EXPECT_NEAR(network.Read("first.variance")[0], variance, 1e-6);
  EXPECT_NEAR(normed,
              (network.images[0] - mean) / std::sqrt(variance + 1e-5) *
                      (network.Read("first.gain")[0] + 1) +
                  network.Read("first.bias")[0],
              1e-5);
}

TEST(BatchNorm, ABatchThatIsNotFiniteLeavesNoNaNInTheStatistics) {
  ConvolutionalNetwork network({});
  network.Step();
  const std::vector<float> before = network.Read("third.variance");
  network.images[1] = std::numeric_limits<float>::infinity();
  network.Step();
  EXPECT_EQ(network.Read("third.variance"), before);
  EXPECT_TRUE(std::isfinite(network.Read("first.mean")[1]));
}

TEST(Convolution, TrainsInBFloat16AndRepeatsToTheBit) {
  const EngineOptions narrow = {.precision = Precision::kBFloat16, .threads = 3};
  const std::vector<float> history = ConvolutionalNetwork(narrow).History();
  EXPECT_EQ(ConvolutionalNetwork(narrow).History(), history);
  const std::vector<float> wide = ConvolutionalNetwork({}).History();
  EXPECT_NE(history, wide);
  for (size_t i = 0; i < wide.size(); ++i)
    EXPECT_NEAR(history[i], wide[i], 0.03 * (1 + std::abs(wide[i])));
}

}  // namespace
}  // namespace weft::trainer
