// What a run says and leaves, and the commands that read it afterwards.
#include <string>
#include <vector>

#include "absl/strings/str_replace.h"
#include "trainer/testing/tiny_run.h"
#include "trainer/train/watch/tensorboard.h"

namespace weft::trainer {
namespace {

using ::testing::AllOf;
using ::testing::ContainsRegex;
using ::testing::HasSubstr;
using ::testing::Not;
using OutputsTest = TinyRun;

TEST_F(OutputsTest, DataThatScoresNothingIsRefused) {
  folder_.Write("rows.jsonl", R"({"input_ids": [1, 2, 3], "labels": [-100, -100, -100]})");
  for (const std::string key : {"data.train", "data.valid"})
    EXPECT_THAT(Train({"--" + key + "=" + Path("rows.jsonl")}),
                IsRefused(key + " scores no token"));
}

TEST_F(OutputsTest, ProgressIsPlainAndWarnsOfTheDefaultRateOnPretrainedWeights) {
  const auto warning = HasSubstr("the learning rate is the default");
  folder_.Write("run.toml", absl::StrReplaceAll(kRunFile, {{"lr = 0.01, ", ""}}));
  EXPECT_THAT(Train({Into("pretrained"), "--parallel.dp=2", "--parallel.processes"}).out,
              AllOf(ContainsRegex("tokens/s  MFU [0-9]+%  memory [0-9.]+ [MG]iB"), Not(warning),
                    Not(HasSubstr("\r")), Not(HasSubstr("\x1b"))));
  const std::string model = "--model.path=" + Path("pretrained/model");
  EXPECT_THAT(Train({model}), Exits(0, warning));
  EXPECT_THAT(Train({model, "--optim.lr=3e-4", "--start_over"}), Exits(0, Not(warning)));
}

TEST_F(OutputsTest, EventsHoldEachStepOnce) {
  ASSERT_THAT(Train({"--checkpoint.every=4"}), Succeeds());
  ASSERT_OK(RemovePath(Path("out/checkpoints/step-12")));
  ASSERT_THAT(Train(), Succeeds());
  Words names = ListFolder(Path("out")).value();
  std::erase_if(names, [](const std::string& name) { return !IsOwnEventFile(name); });
  ASSERT_EQ(names.size(), 1);
  const std::string events = ContentsOf(Path("out/" + names[0]));
  size_t at = 0;
  for (const float loss : Column("out", "loss")) {
    at = events.find("\x04loss", at) + 6;
    EXPECT_EQ(events.substr(at, 4), BytesOf(std::vector{loss}));
  }
  EXPECT_EQ(events.find("\x04loss", at), std::string::npos);
}

TEST_F(OutputsTest, AFinishedRunWritesALostModelAgain) {
  ASSERT_THAT(Train(), Succeeds());
  const std::string weights = Weights("out");
  ASSERT_OK(RemovePath(Path("out/model/model.safetensors")));
  ASSERT_THAT(Train(), Succeeds());
  EXPECT_TRUE(Weights("out") == weights);
}

TEST_F(OutputsTest, EvalAgreesWithTheRunWhateverTheBatchOrLayout) {
  EXPECT_THAT(RunWeft(Command("eval", {Valid()})), IsRefused("there is no checkpoint here"));
  ASSERT_THAT(Train({Valid(), "--eval.every=5"}), Succeeds());
  const std::vector<float> losses = Column("out", "valid_loss");
  ASSERT_EQ(losses.size(), 4);
  const auto eval = [&](const Words& flags) {
    return ParseJson(RunWeft(Command("eval", flags + Words{Valid(), "--json"})).out).value();
  };
  for (const Words& flags :
       std::vector<Words>{{}, {"--train.batch=3", "--parallel.pp=2", "--parallel.processes"}}) {
    const Json json = eval(flags);
    EXPECT_NEAR(*json.Find("valid_loss")->number(), losses.back(), 1e-5);
    EXPECT_EQ(json.Find("tokens")->integer(), 160);
    EXPECT_EQ(*json.Find("checkpoint")->string(), Path("out/checkpoints/step-12"));
  }
  EXPECT_EQ(eval({"--eval.max_batches=1"}).Find("tokens")->integer(), 64);
  EXPECT_NEAR(*eval({"--untrained"}).Find("valid_loss")->number(), losses[0], 1e-5);
  EXPECT_NEAR(losses[0], 5.545, 0.1);  // ln 256
  EXPECT_THAT(RunWeft(Command("eval", {})), IsRefused("data.valid"));

  // Validation leaves training alone.
  ASSERT_THAT(Train({Into("plain")}), Succeeds());
  EXPECT_TRUE(Weights("out") == Weights("plain"));
}

TEST_F(OutputsTest, StepZeroIsValidatedOnceAndIsNeverTheBest) {
  // Training makes these letters less likely, so no step beats the first weights.
  const Words flags = {"--data.valid=" + folder_.Write("letters.txt", std::string(100, 'z'))};
  ASSERT_THAT(Train(flags + Words{"--train.stop_after=11"}),
              Exits(0, AllOf(HasSubstr("step 0  valid_loss"),
                             ContainsRegex("epoch 2.00  lr 2.45e-04  grad_norm [0-9.]+"))));
  ASSERT_THAT(Train(flags), Exits(0, Not(HasSubstr("step 0  valid_loss"))));
  EXPECT_EQ(std::ranges::count(Column("out", "step"), 0), 1);
  EXPECT_EQ(std::ranges::min(Column("out", "valid_loss")), Column("out", "valid_loss")[0]);
  EXPECT_GE(Summary("best_step").integer(), 11);
}

TEST_F(OutputsTest, ExportNeedsOnlyTheCheckpoint) {
  folder_.Write("model/generation_config.json", "{}");
  folder_.Write("model/additional_chat_templates/tools.jinja", "{{ tools }}");
  ASSERT_THAT(Train({"--parallel.tp=2", "--parallel.dp=2", "--parallel.zero=3"}), Succeeds());
  ASSERT_OK(RemovePath(Path("model")));
  for (const char* named : {"out/checkpoints/step-12", "out/checkpoints", "out"}) {
    ASSERT_THAT(RunWeft({"export", Path(named), "--out=" + Path("hf")}), Succeeds());
    EXPECT_EQ(ListFolder(Path("hf")).value(), ListFolder(Path("out/model")).value());
    for (const char* name : {"/config.json", "/model.safetensors", "/generation_config.json",
                             "/additional_chat_templates/tools.jinja"}) {
      EXPECT_TRUE(ContentsOf(Path("hf") + name) == ContentsOf(Path("out/model") + name)) << name;
    }
  }
  EXPECT_THAT(RunWeft({"export", Path("out")}), IsRefused("--out=DIR"));
  EXPECT_THAT(
      RunWeft({"export", Path("out"), "--out=" + Path("out/checkpoints/step-12/model_files")}),
      IsRefused("is part of the checkpoint"));
}

}  // namespace
}  // namespace weft::trainer
