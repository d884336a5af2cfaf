#include <algorithm>
#include <cmath>
#include <map>
#include <sstream>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "autograd/base/status.h"
#include "autograd/gradient/optimizer_registry.h"
#include "autograd/ir/collectives.h"
#include "autograd/ops/ops.h"
#include "autograd/testing/status_matchers.h"
#include "sharding/params/table.h"
#include "trainer/compiler/programs.h"
#include "trainer/engine/engine.h"
#include "trainer/io/json.h"
#include "trainer/io/safetensors.h"
#include "trainer/io/text.h"
#include "trainer/machine/known.h"
#include "trainer/models/job.h"
#include "trainer/planner/search/search.h"
#include "trainer/testing/scratch_files.h"
#include "trainer/train/export.h"
#include "trainer/train/train.h"

namespace weft::trainer {
namespace {

using ::testing::DoubleNear;
using ::testing::ElementsAre;
using ::testing::FloatNear;
using ::testing::Pointwise;
using Flags = std::vector<std::string>;

TEST(NewOptimizer, ComputesItsUpdateInItsGroupAndSkipsWithTheOthers) {
  Graph graph;
  Builder b(&graph);
  const Tensor x = b.Input("x", F32({2}));
  b.Output("loss", Sum(x * b.Parameter("v", F32({2}))) + Sum(x * b.Parameter("w", F32({2}))));
  const TrainingSpec training = {
      .optimizer = Sgd(),
      .groups = {{[](const Value& parameter) { return parameter.name() == "w"; },
                  NamedOptimizer{.name = "normalized", .settings = {{"momentum", 0.5}}}}}};
  ASSERT_OK_AND_ASSIGN(const auto engine, Engine::Create(b, {.training = training}));
  for (const std::vector<float>& gradient : {std::vector<float>{2, 14}, {NAN, 0}, {2, -10}})
    ASSERT_OK(engine->Step({{"x", gradient}}, 0.1));
  // The velocities are (2, 14) and (3, -3), whose root mean squares are 10 and 3.
  EXPECT_THAT(engine->Read("w.velocity")->floats, ElementsAre(3, -3));
  EXPECT_THAT(engine->Read("w")->floats,
              ElementsAre(FloatNear(-0.12, 1e-6), FloatNear(-0.04, 1e-6)));
  EXPECT_THAT(engine->Read("v")->floats, ElementsAre(FloatNear(-0.4, 1e-6), FloatNear(-0.4, 1e-6)));

  const auto with = [&](const NamedOptimizer& optimizer) {
    return Engine::Create(b, {.training = TrainingSpec{.optimizer = optimizer}});
  };
  EXPECT_THAT(with({"lion"}), FailsWith("there are adamw, muon, normalized and sgd"));
  EXPECT_THAT(with({"normalized", 0, {{"beta", 0.5}}}), FailsWith("has no setting beta"));
}

TEST(NewOptimizer, KeepsItsOwnDefaultsUnlessTheRunFileGivesOthers) {
  RunConfig config;
  EXPECT_EQ(Setting<double>(OptimizerNamed("normalized", config.optim), "eps"), 1e-20);
  ASSERT_OK(ApplyFlags(Flags{"--optim.eps=0.5"}, config));
  EXPECT_EQ(Setting<double>(OptimizerNamed("normalized", config.optim), "eps"), 0.5);
}

// A run that uses the op, the optimizer and the family.
class Extension : public ::testing::Test {
 protected:
  Extension() {
    WriteModel(/*rounds=*/true);
    std::string text;
    for (int i = 0; i < 300; ++i) absl::StrAppend(&text, i, " squared is ", i * i, ".\n");
    folder_.Write("text.txt", text);
    folder_.Write("run.toml", R"(
        model.path = "model"
        data.train = "text.txt"
        train = {batch = 8, seq_len = 16, device = "cpu", threads = 1}
        optim = {name = "normalized", momentum = 0.8, lr = 1e-3, eps = 1e-3})");
  }

  void WriteModel(bool rounds) const {
    const Json config = Json::Object{{"model_type", "tapered"},  {"hidden_size", 128},
                                     {"num_hidden_layers", 4},   {"num_attention_heads", 4},
                                     {"num_key_value_heads", 2}, {"round_matrices", rounds}};
    folder_.Write("model/config.json", config.Dump());
  }

  absl::StatusOr<RunConfig> Load(const std::string& output, Flags flags) const {
    flags.insert(flags.end(), common_flags_.begin(), common_flags_.end());
    flags.push_back("--output.dir=" + folder_.Path(output));
    return LoadRunConfig(folder_.Path("run.toml"), flags);
  }

  absl::Status Launch(const std::string& output, const Flags& flags) const {
    WEFT_ASSIGN_OR_RETURN(const RunConfig config, Load(output, flags));
    WEFT_ASSIGN_OR_RETURN(const auto job, PrepareJob(config, 0));
    std::ostringstream progress;
    return Train(config, *job, {progress});
  }

  absl::StatusOr<Programs> Compile(const Flags& flags) const {
    WEFT_ASSIGN_OR_RETURN(const RunConfig config, Load("unused", flags));
    WEFT_ASSIGN_OR_RETURN(const auto job, PrepareJob(config, 0));
    return CompilePrograms(*job->model.graph, job->options, /*limit=*/1 << 30);
  }

  std::vector<double> Figures(const std::string& output, std::string_view name) const {
    const std::string text = ReadText(folder_.Path(output + "/metrics.jsonl")).value();
    std::vector<double> figures;
    for (const std::string_view line : absl::StrSplit(text, '\n', absl::SkipEmpty()))
      figures.push_back(*ParseJson(line)->Find(name)->number());
    return figures;
  }

  std::vector<float> Exported(const std::string& output, const std::string& name) const {
    const auto file = SafetensorsReader::Open(folder_.Path(output + "/model/model.safetensors"));
    const Window whole = Window::Whole(file.value().ShapeOf(name).value());
    std::vector<float> values(whole.size());
    EXPECT_OK(file->Read(name, whole, values));
    return values;
  }

  void ExpectSameAsAlone(const std::string& output) const {
    for (const auto& [name, tolerance] : {std::pair("loss", 1e-5), {"grad_norm", 1e-4}}) {
      const std::vector<double> expected = Figures("alone", name);
      const std::vector<double> actual = Figures(output, name);
      ASSERT_EQ(actual.size(), expected.size());
      for (size_t i = 0; i < actual.size(); ++i)
        EXPECT_NEAR(actual[i], expected[i], tolerance * expected[i]) << name;
    }
    for (const char* name : {"model.blocks.0.self_attn.q_proj.weight",
                             "model.blocks.3.mlp.down_proj.weight", "lm_head.weight"}) {
      const std::vector<float> expected = Exported("alone", name);
      const std::vector<float> actual = Exported(output, name);
      double squares = 0;
      for (size_t i = 0; i < actual.size(); ++i) squares += std::pow(actual[i] - expected[i], 2);
      // Each step moves a matrix's elements by about 1e-3.
      EXPECT_LT(std::sqrt(squares / static_cast<double>(actual.size())), 1e-5) << name;
    }
  }

  void ExpectLayoutsAgree(int steps) {
    common_flags_ = {absl::StrCat("--train.steps=", steps)};
    ASSERT_OK(Launch("alone", {}));
    EXPECT_LT(Figures("alone", "loss").back(), Figures("alone", "loss")[0] - 0.05);
    const std::map<std::string, Flags> layouts = {
        {"zero3", {"--parallel.dp=2", "--parallel.zero=3"}},
        {"zero1", {"--parallel.dp=2", "--parallel.tp=2", "--parallel.zero=1"}},
        {"offloaded", {"--parallel.dp=3", "--parallel.zero=2", "--parallel.offload=optimizer"}},
        {"pipeline", {"--parallel.pp=2", "--parallel.schedule=zb-h1", "--train.microbatches=4"}},
        {"both",
         {"--parallel.dp=2", "--parallel.zero=3", "--parallel.pp=2", "--parallel.schedule=zb-v",
          "--train.microbatches=2"}}};
    for (const auto& [name, flags] : layouts) {
      SCOPED_TRACE(name);
      ASSERT_OK(Launch(name, flags));
      ExpectSameAsAlone(name);
    }

    ASSERT_OK(Launch("resumed", {"--parallel.dp=2", "--parallel.zero=3", "--train.stop_after=1"}));
    EXPECT_THAT(Launch("resumed", {"--optim.momentum=0.5"}),
                FailsWith("optim.momentum was 0.8 and is now 0.5"));
    ASSERT_OK(Launch("resumed", layouts.at("pipeline")));
    ExpectSameAsAlone("resumed");
  }

  ScratchFolder folder_;
  Flags common_flags_;
};

// Layouts differ in the last bits of a weight, which now and then rounds it to another bf16 value.
// That difference grows from step to step, so the longer run is without rounding.
TEST_F(Extension, TrainsToTheOneDeviceResultInAnyLayout) { ExpectLayoutsAgree(/*steps=*/2); }

TEST_F(Extension, StaysWithOneDeviceOverMoreSteps) {
  WriteModel(/*rounds=*/false);
  ExpectLayoutsAgree(/*steps=*/6);
}

TEST_F(Extension, OptimizerStateIsShardedAndOffloadedLikeAdamWs) {
  for (const char* zero : {"--parallel.zero=1", "--parallel.zero=2", "--parallel.zero=3"}) {
    ASSERT_OK_AND_ASSIGN(const Programs programs,
                         Compile({"--parallel.dp=2", zero, "--parallel.offload=optimizer"}));
    int velocities = 0;
    for (const Value* input : programs.step->inputs()) {
      if (input->kind() != ValueKind::kState) continue;
      velocities += input->name().ends_with(".velocity") ? 1 : 0;
      EXPECT_EQ(2 * input->LargestShardBytes(), input->type().bytes()) << input->name();
      EXPECT_TRUE(input->offloaded()) << input->name();
    }
    EXPECT_EQ(velocities, 4 * 7);
    EXPECT_NE(programs.step->FindInput("lm_head.weight.adam_mean"), nullptr);
  }
}

TEST_F(Extension, RepackedShardsAreGatheredAheadOfTheirUse) {
  ASSERT_OK_AND_ASSIGN(const Programs programs, Compile({"--parallel.dp=2", "--parallel.zero=3"}));
  Graph& step = *programs.step;
  const ParameterTable table(step);
  int prefetched = 0;
  for (const Node& gather : step.nodes()) {
    if (!Gathers(gather)) continue;
    for (Value* whole : gather.results()) {
      const ParameterRecord* record = table.Find(whole);
      if (record == nullptr || !record->name.ends_with("_proj.weight")) continue;
      EXPECT_EQ(whole->dtype(), DType::kBF16) << record->name;
      // Nothing runs before the first layer that could hide its gathers.
      if (record->name.starts_with("model.blocks.0.")) continue;
      const Node* node = &gather;
      while (node != WaitFor(*whole) && !node->op().product) node = step.Next(node);
      EXPECT_TRUE(node->op().product) << record->name << " is gathered just as it is needed";
      ++prefetched;
    }
  }
  EXPECT_EQ(prefetched, 3 * 7);
}

TEST_F(Extension, ANewKindOfJobIsPlannedTrainedResumedAndExported) {
  folder_.Write("model/regression", "");
  folder_.Write("run.toml", R"(
      model.path = "model"
      train = {steps = 40, batch = 16, device = "cpu", threads = 1}
      optim.lr = 0.05)");
  ASSERT_OK(Launch("alone", {}));
  ASSERT_OK(Launch("split", {"--parallel.dp=2", "--parallel.zero=3", "--train.stop_after=9"}));
  ASSERT_OK(Launch("split", {"--parallel.pp=2", "--train.microbatches=2"}));
  const std::vector<double> losses = Figures("alone", "loss");
  EXPECT_LT(losses.back(), losses.front() / 4);
  EXPECT_THAT(Figures("split", "loss"), Pointwise(DoubleNear(1e-4), losses));

  ASSERT_OK_AND_ASSIGN(const Checkpoint last,
                       Checkpoint::Open(folder_.Path("split/checkpoints/step-40")));
  std::ostringstream said;
  ASSERT_OK(ExportCheckpoint(last, {folder_.Path("again/model")}, said));
  EXPECT_EQ(Exported("again", "w1"), Exported("split", "w1"));

  ASSERT_OK_AND_ASSIGN(const RunConfig config, Load("unused", {"--parallel.auto_ranks=2"}));
  ASSERT_OK_AND_ASSIGN(const auto task, OpenTask(config, Weights::kIgnore));
  ASSERT_OK_AND_ASSIGN(const Search search, SearchLayouts(config, task, *FindMachine("cpu")));
  EXPECT_EQ(search.finalists[0].choice.dp * search.finalists[0].choice.pp, 2);
}

}  // namespace
}  // namespace weft::trainer
