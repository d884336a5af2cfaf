// Runs that stop, in every way, and go on.
#include <sys/resource.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <random>
#include <set>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "trainer/checkpoint/checkpoint.h"
#include "trainer/testing/tiny_run.h"

namespace weft::trainer {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::FloatNear;
using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::Pointwise;
using Resume = TinyRun;

TEST_F(Resume, TheSameLayoutGivesTheUnbrokenBits) {
  for (const Words& layout : std::vector<Words>{
           {"--train.dtype=bfloat16"},
           {"--parallel.dp=2", "--parallel.zero=1", "--optim.clip_norm=0",
            "--optim.skip_non_finite=false", "--debug.link_mb_per_s=20", "--output.trace"},
           {"--parallel.pp=2", "--parallel.tp=2", "--train.microbatches=2",
            "--parallel.offload=optimizer,parameters", "--parallel.processes"}}) {
    ASSERT_OK(RemovePath(Path("out")));
    const Words flags = layout + Words{Valid(), "--eval.every=7", "--checkpoint.every=5"};
    ASSERT_THAT(Train(flags + Words{"--train.stop_after=7"}), Succeeds());
    EXPECT_EQ(*Summary("status").string(), "stopped");
    EXPECT_TRUE(PathExists(Path("out/model/model.safetensors")));
    EXPECT_THAT(Train(flags + Words{"--train.stop_after=7"}), Exits(0, HasSubstr("nothing to do")));
    ASSERT_THAT(Train(flags), Exits(0, HasSubstr("resuming from")));
    EXPECT_EQ(*Summary("status").string(), "finished");
    EXPECT_EQ(Summary("resumed_from").integer(), 7);
    EXPECT_THAT(Checkpoints(), ElementsAre("step-10", "step-12", "step-7"));
    EXPECT_THAT(Train(flags), Exits(0, HasSubstr("already finished")));
    ExpectUnbrokenBits(flags);
  }
}

TEST_F(Resume, MidEpochUnderAnotherDpHasTheSameSamplesRatesAndMoments) {
  ASSERT_THAT(Train({"--parallel.dp=2", Into("unbroken")}), Succeeds());
  const auto moments = [&](const std::string& run, std::string_view name) {
    std::vector<float> values(16 * 64);
    EXPECT_OK(Checkpoint::Open(Path(run + "/checkpoints/step-12"))
                  ->Read(name, Window::Whole({16, 64}), values.data()));
    return values;
  };
  for (const char* dp : {"--parallel.dp=1", "--parallel.dp=4"}) {
    ASSERT_THAT(Train({"--parallel.dp=2", "--train.stop_after=8", "--start_over"}), Succeeds());
    ASSERT_THAT(Train({dp, "--parallel.zero=2"}), Succeeds());
    EXPECT_EQ(Column("out", "lr"), Column("unbroken", "lr"));
    EXPECT_THAT(Column("out", "loss"), Pointwise(FloatNear(1e-5), Column("unbroken", "loss")));
    for (const char* name : {"transformer.h.1.mlp.c_fc.weight.adam_mean",
                             "transformer.h.1.mlp.c_fc.weight.adam_variance"}) {
      const std::vector<float> expected = moments("unbroken", name);
      EXPECT_THAT(moments("out", name),
                  Pointwise(FloatNear(1e-4F * std::ranges::max(expected)), expected));
    }
  }
}

class KilledRun : public TinyRun {
 protected:
  // WEFT_KILLS asks for more kills.
  void ExpectKillsToCostNoBit(const Words& run_flags) const {
    const char* asked = std::getenv("WEFT_KILLS");
    const int kills = asked == nullptr ? 8 : std::stoi(asked);
    const Words flags = run_flags + Words{"--train.steps=100000",
                                          "--checkpoint.every=1",
                                          "--checkpoint.keep=1",
                                          "--parallel.dp=2",
                                          "--parallel.zero=1",
                                          "--eval.every=3",
                                          Valid()};
    std::mt19937 random(1);
    for (int i = 0; i < kills; ++i) {
      const int64_t logged = StepsLogged();
      WeftProcess run(Command("train", flags));
      // One in four dies while it starts.
      if (i % 4 != 0) AwaitStep(run, logged + 3);
      absl::SleepFor(absl::Microseconds(random() % (i % 4 == 0 ? 80'000 : 15'000)));
      run.Signal(SIGKILL);
      ASSERT_THAT(run.Wait(), Exits(128 + SIGKILL, Not(HasSubstr("damaged"))));
    }
    const int64_t last = StepsLogged() + 3;
    const std::string stop = absl::StrCat("--train.stop_after=", last);
    ASSERT_THAT(Train(flags + Words{stop}), Exits(0, Not(HasSubstr("damaged"))));
    EXPECT_GT(Summary("resumed_from").integer(), 0);
    const std::vector<float> losses = Column("out", "valid_loss");
    const int64_t best =
        std::min(3 * (std::min_element(losses.begin() + 1, losses.end()) - losses.begin()), last);
    const std::set kept = {absl::StrCat("step-", best), absl::StrCat("step-", last)};
    EXPECT_THAT(Checkpoints(), ::testing::ElementsAreArray(kept));
    ExpectUnbrokenBits(flags + Words{stop, "--checkpoint.every=0"});
  }
};

TEST_F(KilledRun, HasTheUnbrokenBits) { ExpectKillsToCostNoBit({}); }

TEST_F(KilledRun, HasThemWithLora) {
  ASSERT_THAT(Train({Into("base"), "--train.steps=2"}), Succeeds());
  ExpectKillsToCostNoBit(
      {"--model.path=" + Path("base/model"), "--lora.rank=2", "--lora.dropout=0.1"});
  EXPECT_TRUE(ContentsOf(Path("out/adapter/adapter_model.safetensors")) ==
              ContentsOf(Path("unbroken/adapter/adapter_model.safetensors")));
}

TEST_F(KilledRun, HasThemWithExperts) {
  folder_.Write("model/config.json", R"({"model_type": "qwen3_moe", "vocab_size": 256,
      "hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "num_key_value_heads": 2,
      "moe_intermediate_size": 6, "num_experts": 4, "num_experts_per_tok": 2})");
  ExpectKillsToCostNoBit({"--parallel.ep=2", "--moe.balance=0.01"});
}

TEST_F(Resume, ARankThatDiesDuringASaveLeavesTheOneBefore) {
  const Words flags =
      kEndless + Words{"--parallel.dp=2", "--checkpoint.every=1", "--checkpoint.keep=1"};
  WeftProcess run(Command("train", flags + Words{"--parallel.processes"}));
  AwaitStep(run, 3);
  // Holds the first rank still until it is caught with a checkpoint half written.
  const pid_t rank = FirstRank();
  int saved = 0;
  for (; run.IsRunning(); kill(rank, SIGCONT)) {
    absl::SleepFor(absl::Microseconds(300));
    kill(rank, SIGSTOP);
    absl::SleepFor(absl::Milliseconds(20));
    const Words names = Checkpoints();
    saved = std::stoi(names[0].substr(sizeof("step")));
    if (names.size() == 2 && names[1].starts_with(absl::StrCat("step-", saved + 1, ".partial-")))
      break;
  }
  kill(rank, SIGKILL);
  EXPECT_NE(run.Wait().exit_status, 0);
  // On a busy disk the rank can be slow to stop, and finish that save after all.
  if (PathExists(Path(absl::StrCat("out/checkpoints/step-", saved + 1)))) ++saved;
  const std::string last = absl::StrCat("--train.steps=", saved + 3);
  ASSERT_THAT(Train(flags + Words{last}), Succeeds());
  EXPECT_EQ(Summary("resumed_from").integer(), saved);
  EXPECT_THAT(Checkpoints(), ElementsAre(absl::StrCat("step-", saved + 3)));
  ExpectUnbrokenBits(flags + Words{last});
}

TEST_F(Resume, ASignalOrTheClockSavesAndExitsWith1) {
  const Words flags = kEndless + Words{"--parallel.dp=2"};
  for (const auto& [signal, name] :
       {std::pair(SIGINT, "SIGINT"), {SIGTERM, "SIGTERM"}, {SIGUSR1, "SIGUSR1"}}) {
    const int64_t logged = StepsLogged();
    WeftProcess run(Command("train", flags));
    AwaitStep(run, logged + 2);
    run.Signal(signal);
    EXPECT_THAT(run.Wait(), Exits(1, HasSubstr(absl::StrCat("interrupted by ", name))));
    EXPECT_EQ(*Summary("status").string(), "interrupted");
    EXPECT_EQ(Summary("resumed_from").integer(), logged);
    EXPECT_TRUE(PathExists(Path(absl::StrCat("out/checkpoints/step-", StepsLogged()))));
  }
  const int64_t logged = StepsLogged();
  EXPECT_THAT(Train(flags + Words{"--train.max_minutes=1e-6"}),
              Exits(1, HasSubstr("interrupted by train.max_minutes")));
  EXPECT_EQ(Summary("step").integer(), logged + 1);

  // A signal that only one of the processes gets.
  WeftProcess run(Command("train", flags + Words{"--parallel.processes"}));
  AwaitStep(run, logged + 3);
  kill(FirstRank(), SIGUSR1);
  EXPECT_THAT(run.Wait(), Exits(1, HasSubstr("interrupted by SIGUSR1")));
  EXPECT_EQ(Summary("step").integer(), StepsLogged());

  const std::string last = absl::StrCat("--train.steps=", StepsLogged() + 2);
  ASSERT_THAT(Train(flags + Words{last}), Succeeds());
  ExpectUnbrokenBits(flags + Words{last});
}

TEST_F(Resume, KeepsTheNewestAndEveryNth) {
  ASSERT_THAT(Train({"--checkpoint.every=3", "--checkpoint.keep=2", "--checkpoint.keep_every=5"}),
              Succeeds());
  EXPECT_THAT(Checkpoints(), ElementsAre("step-10", "step-12", "step-5"));
  // They stay whatever a later launch says.
  ASSERT_THAT(Train({"--checkpoint.keep=1", "--train.steps=13", "--accept_changes"}), Succeeds());
  EXPECT_THAT(Checkpoints(), ElementsAre("step-10", "step-13", "step-5"));
  ASSERT_THAT(Train({"--checkpoint.every_minutes=1e-9", "--parallel.dp=2", "--parallel.processes",
                     "--start_over"}),
              Succeeds());
  EXPECT_THAT(Checkpoints(), ElementsAre("step-10", "step-11", "step-12"));
}

TEST_F(Resume, ADamagedCheckpointIsNamedKeptAndPassedOver) {
  ASSERT_THAT(Train({"--checkpoint.every=4"}), Succeeds());
  FlipABit("out/checkpoints/step-12/rank-00000.safetensors");
  ASSERT_OK(RemovePath(Path("out/checkpoints/step-8/manifest.json")));
  EXPECT_THAT(RunWeft({"export", Path("out/checkpoints/step-12"), "--out=" + Path("hf")}),
              IsRefused("rank-00000.safetensors: does not match its checksum"));
  EXPECT_THAT(RunWeft(Command("eval", {Valid()})),
              Exits(0, AllOf(HasSubstr("step-12 is damaged"), HasSubstr("step-4: valid_loss"))));
  EXPECT_THAT(Train(),
              Exits(0, AllOf(HasSubstr("step-12 is damaged"), HasSubstr("step-8 is damaged"))));
  EXPECT_EQ(Summary("resumed_from").integer(), 4);
  EXPECT_THAT(Checkpoints(), ElementsAre("damaged-step-12", "damaged-step-8", "step-12", "step-4"));
  ExpectUnbrokenBits({});

  FlipABit("out/checkpoints/step-12/weft-run.json");
  FlipABit("out/checkpoints/step-4/manifest.json");
  EXPECT_THAT(Train(), IsRefused("no sound one comes before it"));
  EXPECT_EQ(StepsLogged(), 12);
}

TEST_F(Resume, AFullDiskCostsNoEarlierCheckpoint) {
  const Words flags = {"--checkpoint.every=2", "--checkpoint.keep=1"};
  ASSERT_THAT(Train(flags + Words{"--train.stop_after=4"}), Succeeds());
  rlimit limit{};
  getrlimit(RLIMIT_FSIZE, &limit);
  const rlimit small = {60'000, limit.rlim_max};
  setrlimit(RLIMIT_FSIZE, &small);
  const Outcome full = Train(flags);
  setrlimit(RLIMIT_FSIZE, &limit);
  EXPECT_THAT(full,
              Exits(1, AllOf(HasSubstr("step 6 could not be saved"), HasSubstr("too large"))));
  EXPECT_THAT(Checkpoints(), ElementsAre("step-4"));
  folder_.Write("out/metrics.jsonl", ContentsOf(Path("out/metrics.jsonl")) + R"({"step": 1)");
  ASSERT_THAT(Train(flags), Succeeds());
  ExpectUnbrokenBits(flags);
}

TEST_F(Resume, AnOpenCheckpointOutlivesItsPruning) {
  ASSERT_THAT(Train(), Succeeds());
  ASSERT_OK_AND_ASSIGN(const Checkpoint open, Checkpoint::Open(Path("out/checkpoints/step-12")));
  ASSERT_OK(RemovePath(Path("out/checkpoints")));
  std::vector<float> scale(16);
  ASSERT_OK(open.Read("transformer.ln_f.weight", Window::Whole(Shape{16}), scale.data()));
  EXPECT_THAT(scale, ::testing::Each(FloatNear(1, 0.2)));
}

// Two ranks wrote it. Every later Weft must go on from it as the one that wrote it did.
TEST_F(Resume, AStoredCheckpointOfVersion1GoesOn) {
  std::filesystem::copy("trainer/checkpoint/testdata/v1", Path("v1"),
                        std::filesystem::copy_options::recursive);
  ASSERT_THAT(RunWeft({"export", Path("v1/out"), "--out=" + Path("hf")}), Succeeds());
  ASSERT_THAT(RunWeft({"train", Path("v1/run.toml")}), Exits(0, HasSubstr("resuming from")));
  EXPECT_THAT(
      Column("v1/out", "loss"),
      Pointwise(FloatNear(1e-5), std::vector{2.776826, 2.768494, 2.762751, 2.555269, 2.578266}));
}

}  // namespace
}  // namespace weft::trainer
