#include "trainer/planner/search/probe.h"

#include <memory>
#include <vector>

#include "autograd/testing/status_matchers.h"
#include "trainer/config/run_config.h"
#include "trainer/machine/known.h"
#include "trainer/models/job.h"
#include "trainer/planner/search/layer_kinds.h"
#include "trainer/testing/scratch_files.h"

namespace weft::trainer {
namespace {

// Five layers with a narrow window, and one without.
class MixedLayers : public ::testing::Test {
 protected:
  MixedLayers() {
    folder_.Write("config.json", R"({"model_type": "gemma3_text", "vocab_size": 64,
        "hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 6, "head_dim": 16,
        "sliding_window": 32})");
    config_.model.path = folder_.path();
    config_.train.seq_len = 4096;
    task_ = OpenTask(config_, Weights::kIgnore).value();
  }

  Footprint Estimated(const std::vector<LayerKind>& kinds) const {
    EngineOptions options = {.device = DeviceKind::kCpu};
    options.mesh = Mesh({{"all", 1}});
    options.machine = FindMachine("cpu").value();
    return Probe::Take(config_, *task_, kinds, options, {}, 0).value().WholeModel(2);
  }

  ScratchFolder folder_;
  RunConfig config_;
  std::shared_ptr<const TrainingTask> task_;
};

TEST_F(MixedLayers, EachKindCountsAsOftenAsItOccurs) {
  ASSERT_OK_AND_ASSIGN(const std::vector<LayerKind> kinds, KindsOfLayers(*task_));
  EXPECT_EQ(kinds, (std::vector<LayerKind>{{0, 5}, {5, 1}}));
  const double sliding_s = Estimated({{0, 6}}).compute_s;
  const double full_s = Estimated({{5, 6}}).compute_s;
  EXPECT_GT(full_s, 3 * sliding_s);
  EXPECT_NEAR(Estimated(kinds).compute_s, (5 * sliding_s + full_s) / 6, 0.02 * sliding_s);
}

TEST_F(MixedLayers, TheProbeHasTheRunsOptimizer) {
  const Footprint adamw = Estimated({{0, 6}});
  EXPECT_NEAR(adamw.state_bytes, 2 * adamw.parameter_bytes, 64);
  config_.optim.name = "muon";
  const Footprint muon = Estimated({{0, 6}});
  EXPECT_LT(muon.state_bytes, 1.1 * muon.parameter_bytes);
  EXPECT_GT(muon.update_s, 2 * adamw.update_s);
}

}  // namespace
}  // namespace weft::trainer
