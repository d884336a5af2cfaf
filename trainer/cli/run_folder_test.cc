// What `weft train` allows when its folder, or `checkpoint.from`, holds a run that differs.
#include <cmath>
#include <csignal>
#include <filesystem>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_replace.h"
#include "trainer/checkpoint/checkpoint.h"
#include "trainer/testing/tiny_run.h"

namespace weft::trainer {
namespace {

using ::testing::ElementsAre;
using ::testing::FloatNear;
using ::testing::HasSubstr;
using ::testing::Pointwise;
using RunFolderTest = TinyRun;

TEST_F(RunFolderTest, ChangesAreRefusedWithBothValuesUnlessAccepted) {
  ASSERT_THAT(Train({"--train.stop_after=4"}), Succeeds());
  const std::string metrics = ContentsOf(Path("out/metrics.jsonl"));
  std::filesystem::copy(Path("out/model"), Path("trained"));
  folder_.Write("wider/config.json", absl::StrReplaceAll(kModel, {{"embd\": 16", "embd\": 32"}}));
  for (const auto& [flag, words] : std::vector<std::pair<std::string, std::string>>{
           {"--train.batch=2", "train.batch was 4 and is now 2"},
           {"--train.seed=1", "train.seed was 0 and is now 1"},
           {"--train.dtype=bfloat16", R"(train.dtype was "float32" and is now "bfloat16")"},
           {"--optim.lr=0.02", "optim.lr was 0.01 and is now 0.02"},
           {"--train.steps=20", "train.steps was 12 and is now 20, which makes the rate jump"},
           {"--train.steps=3", "the run is at step 4"},
           {"--data.train=" + Path("valid.txt"), "data.train.fingerprint was"},
           {"--checkpoint.from=" + Path("out"), "did not begin at this checkpoint.from"},
           {"--model.path=" + Path("trained"), "model.weights.fingerprint was \"random\""},
           {"--model.path=" + Path("wider"), "model.config.width was 16 and is now 32"}}) {
    EXPECT_THAT(Train({flag}), IsRefused(words));
  }
  EXPECT_THAT(Train({"--model.path=" + Path("wider"), "--accept_changes"}),
              IsRefused("but in the model it is"));
  EXPECT_EQ(ContentsOf(Path("out/metrics.jsonl")), metrics);

  // Paths are no part of a run.
  ASSERT_OK(Rename(Path("text.txt"), Path("moved.txt")));
  const Words changed = {"--data.train=" + Path("moved.txt"), "--train.batch=2",
                         "--optim.name=sgd"};
  EXPECT_THAT(Train({changed[0], "--train.stop_after=5"}), Succeeds());
  EXPECT_THAT(Train(changed + Words{"--accept_changes", "--train.stop_after=6"}),
              Exits(0, HasSubstr("accepted: train.batch was 4")));
  EXPECT_THAT(Train(changed), Succeeds());
  EXPECT_EQ(
      ReadJsonObject(Path("out/checkpoints/step-12/weft-run.json"))->Find("position")->integer(),
      (5 * 4) + (7 * 2));
}

TEST_F(RunFolderTest, AFolderOfAnotherRunIsRefusedAndNeverOverwritten) {
  folder_.Write("out/metrics.jsonl", "{\"step\": 1}\n");
  folder_.Write("out/model/model.safetensors", "weights");
  EXPECT_THAT(Train(), IsRefused("--start_over"));
  EXPECT_THAT(Train({"--accept_changes"}), IsRefused("a different run"));
  EXPECT_THAT(ListFolder(Path("out")).value(), ElementsAre("metrics.jsonl", "model"));
  ASSERT_THAT(Train({"--start_over"}), Succeeds());
  EXPECT_EQ(Weights("out/earlier-1"), "weights");
  EXPECT_EQ(ContentsOf(Path("out/earlier-1/metrics.jsonl")), "{\"step\": 1}\n");

  // Its checkpoints have been removed to save space.
  ASSERT_OK(RemovePath(Path("out/checkpoints")));
  EXPECT_THAT(Train(), Exits(0, HasSubstr("already finished")));
  EXPECT_THAT(Train({"--train.seed=1"}), IsRefused("train.seed was 0"));
  EXPECT_THAT(Train({"--train.steps=20", "--accept_changes"}), IsRefused("no checkpoint"));
  EXPECT_EQ(StepsLogged(), 12);
}

TEST_F(RunFolderTest, ALiveRunKeepsItsFolderAndADeadOneDoesNot) {
  WeftProcess live(Command("train", kEndless));
  AwaitStep(live, 2);
  live.Signal(SIGSTOP);
  EXPECT_THAT(Train(kEndless + Words{"--start_over"}), IsRefused("a live run is using"));
  live.Signal(SIGKILL);
  EXPECT_THAT(Train(), IsRefused("optim.schedule was"));
  ASSERT_THAT(Train({"--optim.schedule=constant"}), Succeeds());
  ExpectUnbrokenBits({"--optim.schedule=constant"});
}

TEST_F(RunFolderTest, FromStartsANewRunWithTheMomentsAndThePosition) {
  const Words flat = {"--optim.schedule=constant", "--optim.warmup_steps=0"};
  ASSERT_THAT(Train(flat + Words{Into("first"), "--checkpoint.every=7"}), Succeeds());
  const Words second = flat + Words{"--train.steps=5"};
  ASSERT_THAT(Train(second + Words{"--checkpoint.from=" + Path("first/checkpoints/step-7"),
                                   "--train.stop_after=2"}),
              Succeeds());
  EXPECT_EQ(Summary("resumed_from").integer(), 0);
  ASSERT_OK(RemovePath(Path("first/checkpoints")));
  ASSERT_THAT(Train(second), Succeeds());
  EXPECT_THAT(Column("out", "step"), ElementsAre(1, 2, 3, 4, 5));
  EXPECT_TRUE(Weights("out") == Weights("first"));
  EXPECT_THAT(Train({Into("third"), "--checkpoint.from=" + Path("first")}),
              IsRefused("there is no checkpoint here"));
}

TEST_F(RunFolderTest, FromIsComparedByPlaceAndByModel) {
  ASSERT_THAT(Train({Into("first")}), Succeeds());
  ASSERT_THAT(Train({"--checkpoint.from=" + Path("first"), "--train.stop_after=2"}), Succeeds());
  EXPECT_THAT(Train({"--checkpoint.from=" + Path("./first/")}), Succeeds());
  folder_.Write("relu/config.json",
                absl::StrReplaceAll(kModel, {{"{", R"({"activation_function": "relu", )"}}));
  const Words other = {Into("third"), "--checkpoint.from=" + Path("first"),
                       "--model.path=" + Path("relu")};
  EXPECT_THAT(Train(other), IsRefused("is of a different model: model.config.activation"));
  EXPECT_THAT(Train(other + Words{"--accept_changes"}), Succeeds());
}

// With a count of its own, AdamW's first update moves each element by the rate, whatever its
// gradient. With the run's count it would move by about half of that here.
TEST_F(RunFolderTest, AWeightThatIsUnfrozenHasItsOwnCountOfUpdates) {
  const Words flags = {"--optim.schedule=constant", "--checkpoint.keep=9", "--accept_changes"};
  const auto bias_at = [&](int step) {
    std::vector<float> bias(16);
    EXPECT_OK(Checkpoint::Open(Path(absl::StrCat("out/checkpoints/step-", step)))
                  ->Read("transformer.ln_f.bias", Window::Whole(Shape{16}), bias.data()));
    return bias;
  };
  ASSERT_THAT(Train(flags + Words{"--model.freeze=*.ln_f.*", "--train.stop_after=5"}), Succeeds());
  std::filesystem::copy(Path("out"), Path("once"), std::filesystem::copy_options::recursive);
  ASSERT_THAT(Train(flags + Words{"--train.stop_after=6"}), Succeeds());
  for (const float value : bias_at(6)) EXPECT_NEAR(std::abs(value), 0.01, 1e-5);

  // The count lasts through later resumes, in any layout.
  ASSERT_THAT(Train(flags + Words{"--parallel.dp=2", "--parallel.pp=2", "--parallel.zero=3",
                                  "--parallel.processes"}),
              Succeeds());
  ASSERT_THAT(Train(flags + Words{Into("once")}), Succeeds());
  EXPECT_THAT(Column("out", "loss"), Pointwise(FloatNear(1e-5), Column("once", "loss")));
}

TEST_F(RunFolderTest, ANewOptimizerCountsFromItsFirstUpdate) {
  ASSERT_THAT(Train({"--optim.name=sgd", "--train.stop_after=5"}), Succeeds());
  ASSERT_THAT(Train({"--accept_changes"}), Succeeds());
  EXPECT_EQ(Checkpoint::Open(Path("out/checkpoints/step-12"))->manifest().updates, 7);
}

TEST_F(RunFolderTest, EpochsCountSequencesAcrossAChangeOfBatch) {
  folder_.Write("run.toml", absl::StrReplaceAll(kRunFile, {{"steps = 12", "epochs = 2"}}));
  ASSERT_THAT(Train({"--train.stop_after=5"}), Succeeds());
  ASSERT_THAT(Train({"--train.batch=8", "--accept_changes", "--train.stop_after=6"}), Succeeds());
  ASSERT_THAT(Train({"--train.batch=8"}), Succeeds());
  EXPECT_EQ(Summary("step").integer(), 5 + ((44 - 20) / 8));
}

}  // namespace
}  // namespace weft::trainer
