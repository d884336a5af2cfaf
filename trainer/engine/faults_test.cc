// Small inputs on which other trainers' pipelines went wrong, with the right results.
#include <cmath>
#include <map>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "autograd/analysis/cost_model.h"
#include "autograd/ops/ops.h"
#include "autograd/testing/meaning.h"
#include "autograd/testing/status_matchers.h"
#include "pipeline/schedule/named.h"
#include "trainer/compiler/programs.h"
#include "trainer/engine/engine.h"

namespace weft::trainer {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::FloatNear;
using ::testing::Pointwise;

// With plain SGD at rate 1, a step subtracts the gradient.
const TrainingSpec kSgd = {.optimizer = Sgd()};

class Staged : public ::testing::Test {
 protected:
  Tensor Weight(const std::string& name, ShapeView shape, std::vector<float> values) {
    weights_[name] = std::move(values);
    return b_.Parameter(name, F32(shape));
  }
  Tensor Data(const std::string& name, ShapeView shape, std::vector<float> values) {
    batch_.emplace(name, data_[name] = std::move(values));
    return b_.Input(name, F32(shape));
  }
  void Stage(int stage) { b_.origin().stage = stage; }

  StepResult Step(const EngineOptions& options) {
    engine_ = Engine::Create(b_, options).value();
    for (const auto& [name, values] : weights_) EXPECT_OK(engine_->Write(name, values));
    return engine_->Step(batch_, 1).value();
  }
  static EngineOptions On(int pp, const std::string& schedule = "1f1b", int microbatches = 1,
                          int dp = 1) {
    return {.training = kSgd,
            .mesh = Mesh({{"pp", pp}, {"dp", dp}}),
            .microbatches = microbatches,
            .schedule = {schedule}};
  }

  std::vector<float> Change(const std::string& name) {
    std::vector<float> change = weights_[name];
    const std::vector<float> now = engine_->Read(name).value().floats;
    for (size_t i = 0; i < now.size(); ++i) change[i] -= now[i];
    return change;
  }
  std::unique_ptr<Graph> Compiled(const EngineOptions& options) {
    return CompilePrograms(graph_, options, 1 << 30).value().step;
  }

  // A chain of products on a batch of `rows`, with no stage marks.
  void Chain(int64_t rows, int blocks, int64_t width) {
    const auto waves = [](int64_t size, float phase) {
      std::vector<float> values(size);
      for (int64_t i = 0; i < size; ++i)
        values[i] = std::sin(phase + 1.3F * static_cast<float>(i)) / 2;
      return values;
    };
    Tensor x = Data("x", {rows, width}, waves(rows * width, 0));
    for (int i = 0; i < blocks; ++i) {
      const Tensor up =
          Weight(absl::StrCat("w", i), {width, width}, waves(width * width, static_cast<float>(i)));
      x = x + Dropout(Tanh(Sin(MatMul(x, up))), 0.25);
    }
    b_.Output("loss", Mean(x * x));
  }

  Graph graph_;
  Builder b_{&graph_};
  std::map<std::string, std::vector<float>> weights_;
  std::map<std::string, std::vector<float>> data_;
  Batch batch_;
  std::unique_ptr<Engine> engine_;
};

TEST_F(Staged, AWeightTiedAcrossStagesGetsBothGradientsAndCountsOnceInTheNorm) {
  const Tensor w = Weight("w", {2, 2}, {1, 2, 3, 4});
  Stage(0);
  const Tensor hidden = MatMul(Data("x", {2, 2}, {1, 2, 0, 0}), w);
  Stage(1);
  b_.Output("loss", Sum(MatMul(hidden, w)));
  for (const EngineOptions& options : {On(2), On(2, "zb-h1"), On(2, "zb-h1", 2),
                                       On(2, "zb-h2", 2, 2), On(1, "zb-v"), On(1, "zb-v", 2)}) {
    const StepResult result = Step(options);
    EXPECT_EQ(result.loss, 91);
    EXPECT_THAT(Change("w"), ElementsAre(10, 14, 16, 24));
    EXPECT_FLOAT_EQ(result.grad_norm, std::sqrt(100 + 196 + 256 + 576));
    EXPECT_EQ(engine_->Evaluate(batch_)->at("loss").floats[0],
              35 * 21 + 52 * 33);  // Both read the new w.
  }
  // Activations and their gradients, then once a step the weight, its gradient and nothing else.
  EXPECT_EQ(autograd::CountNodes(*Compiled(On(2, "zb-h1", 2)), "send"), 2 * 2 + 2);
}

TEST_F(Staged, ALateWIsInTheDataParallelSum) {
  Stage(0);
  const Tensor hidden = Data("x", {8}, {1, 2, 4, 8, 16, 32, 64, 128}) * Weight("a", {}, {2});
  Stage(1);
  b_.Output("loss", Sum(hidden * Weight("b", {}, {3})));
  for (const char* schedule : {"zb-h1", "zb-h2", "zb-auto"}) {
    Step(On(2, schedule, 4, 2));
    EXPECT_THAT(Change("a"), ElementsAre(3 * 255));
    EXPECT_THAT(Change("b"), ElementsAre(2 * 255));
  }
}

TEST_F(Staged, SplittingBackwardComputesNothingTwice) {
  Chain(8, 4, 16);
  const auto flops = [&](const EngineOptions& options) {
    double total = 0;
    const auto graph = Compiled(options);
    for (const Node& node : graph->nodes())
      total += node.op().name.starts_with("matmul") ? Flops(node) : 0;
    return total;
  };
  for (const std::string_view schedule : ScheduleNames())
    EXPECT_EQ(flops(On(2, std::string(schedule), 4)), flops(On(1))) << schedule;
}

TEST_F(Staged, SavedValuesDieWithTheirW) {
  Chain(32 * 64, 8, 16);
  for (const Recompute recompute : {Recompute::kNone, Recompute::kFull}) {
    const auto planned = [&](const std::string& schedule) {
      EngineOptions options = On(2, schedule, 32);
      options.recompute = recompute;
      Step(options);
      return engine_->planned_bytes() - graph_.FindInput("x")->type().bytes() * 2;
    };
    // GPipe holds all 32 microbatches, and these no more than 2 or 3.
    EXPECT_LT(planned("zb-h1"), planned("gpipe") / 4);
    EXPECT_LT(planned("zb-v"), planned("gpipe") / 4);
    for (int step = 0; step < 20; ++step) ASSERT_OK(engine_->Step(batch_, 0.01));
  }
}

TEST_F(Staged, NobodyWaitsForAGradientThatDoesNotExist) {
  Stage(0);
  const Tensor hidden = Data("x", {2}, {1, -1}) * Weight("a", {}, {2});
  const Tensor ignored = hidden * Weight("unused", {}, {5});
  const Tensor mask = Cast(Less(ScalarLike(hidden, 0), hidden), DType::kI32);
  Stage(1);
  b_.Output("loss",
            Sum(hidden * Cast(mask, DType::kF32) * Weight("b", {}, {3}) + StopGradient(ignored)));
  EXPECT_EQ(Step(On(2, "zb-h1", 2)).loss, 6);
  EXPECT_THAT(Change("a"), ElementsAre(3));
  EXPECT_THAT(Change("unused"), ElementsAre(0));
}

TEST_F(Staged, AWhollyFrozenStageKeepsItsBits) {
  Stage(0);
  const Tensor hidden = MatMul(Data("x", {2, 1}, {1, 2}), Weight("a", {1, 1}, {0.1}));
  Stage(1);
  b_.Output("loss", Sum(MatMul(hidden, Weight("b", {1, 1}, {3}))));
  EngineOptions options = On(2, "zb-h1", 2);
  options.training = {.optimizer = AdamW{.weight_decay = 0.5},
                      .clip_norm = 0.01,
                      .frozen = [](const Value& parameter) { return parameter.name() == "a"; }};
  EXPECT_FLOAT_EQ(Step(options).grad_norm, 0.3);
  EXPECT_EQ(engine_->Read("a")->floats, weights_["a"]);
  EXPECT_THAT(Change("b"), ElementsAre(FloatNear(2.5, 1e-4)));
}

TEST_F(Staged, ASkipConnectionArrivesAndGetsBothGradients) {
  Stage(0);
  const Tensor early = Data("x", {2}, {1, 2}) * Weight("a", {}, {1});
  Stage(1);
  Tensor x = StopGradient(early) * Weight("b", {}, {1});
  Stage(2);
  x = x + early * 10;
  Stage(3);
  b_.Output("loss", Sum(x + early * 100));
  for (const EngineOptions& options :
       {On(4, "1f1b", 2), On(4, "zb-h2", 2), On(2, "zb-v", 2), On(2, "interleaved")}) {
    EXPECT_EQ(Step(options).loss, 333);
    EXPECT_THAT(Change("a"), ElementsAre(330));
  }
}

TEST_F(Staged, SevenBlocksOnThreeStagesAreAllRun) {
  Tensor x = Data("x", {1}, {0});
  for (int i = 0; i < 7; ++i)
    x = x + Weight(absl::StrCat("w", i), {}, {static_cast<float>(1 << i)});
  b_.Output("loss", Sum(x));
  EXPECT_EQ(Step(On(3)).loss, 127);
  std::map<int, int> weights_on;
  for (const auto& [name, rank] : HomesIn(*Compiled(On(3)))) ++weights_on[rank];
  EXPECT_EQ(weights_on.size(), 3);
}

TEST_F(Staged, AnyNumberOfMicrobatchesMatchesOneDevice) {
  Chain(5, 8, 4);
  const double loss = Step(On(1)).loss;
  const std::vector<float> change = Change("w0");
  for (const std::string_view schedule : ScheduleNames()) {
    for (const int microbatches : {1, 2, 3, 5}) {
      EXPECT_NEAR(Step(On(4, std::string(schedule), microbatches)).loss, loss, 1e-5 * loss);
      EXPECT_THAT(Change("w0"), Pointwise(FloatNear(1e-4), change)) << schedule << microbatches;
    }
  }
}

TEST_F(Staged, TheLossIsTheMeanOverScoredTokensOfAllMicrobatches) {
  // Four microbatches score 1, 3, 0 and 4 tokens, at losses 4, 2, none and 1.
  Stage(0);
  const Tensor hidden =
      Data("x", {4, 4, 1}, {-4, -4, -4, -4, -2, -2, -2, -2, -9, -9, -9, -9, -1, -1, -1, -1}) +
      Weight("a", {}, {0});
  Stage(1);
  b_.Output("loss", NllLoss(hidden + Weight("b", {}, {0}), b_.Input("targets", I32({4, 4}))));
  std::vector<int32_t> targets = {0, -1, -1, -1, 0, 0, 0, -1, -1, -1, -1, -1, 0, 0, 0, 0};
  batch_.emplace("targets", targets);
  EXPECT_EQ(Step(On(2, "zb-h1", 4)).loss, 1.75);
  std::ranges::fill(targets, -1);
  EXPECT_EQ(Step(On(2, "zb-h1", 4)).loss, 0);
  EXPECT_THAT(Change("a"), ElementsAre(0));
}

TEST_F(Staged, BothStagesClipByTheGlobalNorm) {
  Stage(0);
  const Tensor hidden = Data("x", {1}, {3}) * Weight("a", {}, {1});
  Stage(1);
  b_.Output("loss", Sum(hidden + Weight("b", {}, {1}) * 4));
  EngineOptions options = On(2);
  options.training->clip_norm = 1;
  EXPECT_EQ(Step(options).grad_norm, 5);
  EXPECT_THAT(Change("a"), Each(FloatNear(0.2 * 3, 1e-6)));
  EXPECT_THAT(Change("b"), Each(FloatNear(0.2 * 4, 1e-6)));
}

}  // namespace
}  // namespace weft::trainer
