// LoRA and narrow frozen weights, as the engine's users meet them.
#include <cmath>
#include <memory>
#include <vector>

#include "autograd/ops/ops.h"
#include "autograd/passes/lora.h"
#include "autograd/testing/status_matchers.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "trainer/engine/engine.h"
#include "trainer/testing/scratch_files.h"

namespace weft {
namespace {

class AdaptedEngine : public ::testing::Test {
 protected:
  // The frozen matrix is saved in several runs of rows.
  static constexpr int64_t kWidth = 1100;

  AdaptedEngine() {
    Builder b(&graph_);
    const Tensor y =
        MatMul(b.Input("x", F32({4, kWidth})), b.Parameter("w", F32({kWidth, kWidth})));
    b.Output("loss", Mean(y * y));
    EXPECT_OK(AddAdapters(graph_, {.rank = 2}).status());
    for (int i = 0; i < 4 * kWidth; ++i) x_.push_back(std::sin(static_cast<float>(i)));
  }

  std::unique_ptr<Engine> Start(FrozenStorage storage, int64_t dp = 1) const {
    return Engine::Create(graph_, {.training = TrainingSpec{.frozen = IsBaseWeight},
                                   .mesh = Mesh({{"dp", dp}}),
                                   .zero = dp > 1 ? 3 : 0,
                                   .precision = Precision::kBFloat16,
                                   .device = DeviceKind::kCpu,
                                   .frozen_storage = [storage](const Value&) { return storage; }})
        .value();
  }

  double Step(Engine& engine) const { return engine.Step({{"x", x_}}, 1e-3).value().loss; }

  Graph graph_;
  std::vector<float> x_;
  trainer::ScratchFolder folder_;
};

TEST_F(AdaptedEngine, LearnsAlikeInAThirdOfTheMemory) {
  const std::unique_ptr<Engine> wide = Start(FrozenStorage::kFloat32);
  const std::unique_ptr<Engine> narrow = Start(FrozenStorage::kRoundable);
  EXPECT_NEAR(wide->planned_bytes() - narrow->planned_bytes(), 4 * kWidth * kWidth, 4096);
  const double first = Step(*wide);
  EXPECT_EQ(Step(*narrow), first);
  const double second = Step(*wide);
  EXPECT_EQ(Step(*narrow), second);
  EXPECT_LT(second, first);
  ASSERT_OK(narrow->Write("w", std::vector<float>(kWidth * kWidth, 1.001F)));
  EXPECT_THAT(narrow->Read("w")->floats, ::testing::Each(1.0F));
}

TEST_F(AdaptedEngine, SavesARoundedWeightFromItsSource) {
  const std::unique_ptr<Engine> narrow = Start(FrozenStorage::kRoundable, 3);
  ASSERT_OK(narrow->StartSave(folder_.Path("saved"),
                              {.from_source = IsBaseWeight, .source = DefaultInitializer(0)}));
  ASSERT_OK(narrow->FinishSave());
  const std::unique_ptr<Engine> wide = Start(FrozenStorage::kFloat32);
  const std::vector<float> first = wide->Read("w")->floats;
  ASSERT_OK(wide->Write("w", std::vector<float>(first.size())));
  ASSERT_OK(wide->Restore(folder_.Path("saved")).status());
  EXPECT_TRUE(wide->Read("w")->floats == first);
}

TEST_F(AdaptedEngine, RestoresWhatWasLeftOutFromASource) {
  const std::unique_ptr<Engine> engine = Start(FrozenStorage::kRoundable);
  Step(*engine);
  ASSERT_OK(engine->StartSave(folder_.Path("saved"), {.left_out = IsBaseWeight}));
  ASSERT_OK(engine->FinishSave());
  ASSERT_OK_AND_ASSIGN(const Checkpoint saved, Checkpoint::Open(folder_.Path("saved")));
  const std::unique_ptr<Engine> again = Start(FrozenStorage::kRoundable);
  EXPECT_THAT(again->Restore(saved), FailsWith("has no w"));
  ASSERT_OK(again->Restore(saved, {.from_source = IsBaseWeight, .source = DefaultInitializer(0)}));
  EXPECT_EQ(Step(*again), Step(*engine));
}

}  // namespace
}  // namespace weft
