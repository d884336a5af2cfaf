// What weft plan says of a whole run.
#include <string>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "trainer/checkpoint/checkpoint.h"
#include "trainer/testing/tiny_run.h"

namespace weft::trainer {
namespace {

class Budget : public TinyRun {
 protected:
  Json Plan(const Words& flags) const {
    const Outcome outcome = RunWeft(Command("plan", flags + Words{"--json"}));
    EXPECT_THAT(outcome, Succeeds());
    return ParseJson(outcome.out).value();
  }

  std::string Page(const Words& flags) const {
    EXPECT_THAT(RunWeft(Command("plan", flags + Words{"--html=" + Path("plan.html")})), Succeeds());
    return ContentsOf(Path("plan.html"));
  }

  // Large enough that launches count for little.
  Words OnGpus() const {
    folder_.Write("llama/config.json", R"({"model_type": "llama", "vocab_size": 256,
        "hidden_size": 4096, "intermediate_size": 8192, "num_hidden_layers": 4,
        "num_attention_heads": 32})");
    return {"--model.path=" + Path("llama"), "--machine=h200",       "--train.batch=8",
            "--train.seq_len=4096",          "--parallel.dp=2",      "--parallel.pp=2",
            "--train.microbatches=4",        "--train.steps=1000000"};
  }
};

TEST_F(Budget, TheRunIsItsStepsOnAllItsGpus) {
  const Json plan = Plan(OnGpus());
  const double step_s = *plan.Find("step_ms")->number() / 1e3;
  const Json& run = *plan.Find("run");
  EXPECT_EQ(run.Find("tokens")->number(), 1e6 * 8 * 4096);
  EXPECT_DOUBLE_EQ(*run.Find("seconds")->number(), 1e6 * step_s);
  EXPECT_DOUBLE_EQ(*run.Find("gpu_hours")->number(), 4 * 1e6 * step_s / 3600);
  EXPECT_DOUBLE_EQ(*plan.Find("tokens_per_s_per_rank")->number(), 8 * 4096 / step_s / 4);
  for (const std::string& text : {RunWeft(Command("plan", OnGpus())).out, Page(OnGpus())}) {
    for (const char* words : {"Its 1,000,000 steps, or 32,768,000,000 tokens, take ", "GPU-hours",
                              "for each GPU", "A checkpoint takes ", "Nothing is recomputed"})
      EXPECT_THAT(text, ::testing::HasSubstr(words));
  }
}

TEST_F(Budget, EpochsAndCpusLeaveOutWhatIsNotKnown) {
  EXPECT_EQ(Plan({"--machine=cpu"}).Find("run")->Find("gpu_hours")->Dump(), "null");
  const Words epochs = {"--machine=h100", "--train.epochs=2"};
  EXPECT_EQ(Plan(epochs).Find("run")->Find("seconds")->Dump(), "null");
  EXPECT_THAT(RunWeft(Command("plan", epochs)).out,
              ::testing::AllOf(::testing::HasSubstr("`weft data` counts the steps"),
                               ::testing::HasSubstr("Every 1,000 steps")));
}

TEST_F(Budget, TheCheckpointIsAsLargeAsTheOneThatTrainingWrites) {
  ASSERT_THAT(Train({Into("base"), "--train.steps=3"}), Succeeds());
  const std::string base = "--model.path=" + Path("base/model");
  for (const Words& flags :
       {Words{"--optim.name=muon"},
        {"--parallel.dp=2", "--parallel.pp=2", "--parallel.zero=1", "--train.dtype=bfloat16"},
        {base, "--model.freeze=*.h.0.*", "--train.dtype=bfloat16"},
        {base, "--lora.rank=2"},
        {base, "--lora.rank=2", "--model.init=random"}}) {
    ASSERT_THAT(Train(flags + Words{"--train.steps=3", "--start_over"}), Succeeds());
    ASSERT_OK_AND_ASSIGN(const Checkpoint checkpoint,
                         Checkpoint::Open(Path("out/checkpoints/" + Checkpoints().back())));
    int64_t bytes = 0;
    for (const auto& [name, tensor] : checkpoint.manifest().tensors) bytes += tensor.type.bytes();
    EXPECT_EQ(Plan(flags).Find("run")->Find("checkpoint_bytes")->integer(), bytes) << flags.back();
  }
}

TEST_F(Budget, RecomputingTakesAboutWhatItAddsToCompute) {
  const Json none = Plan(OnGpus());
  const Json full = Plan(OnGpus() + Words{"--train.recompute=full"});
  EXPECT_EQ(none.Find("recomputed")->Find("ms")->number(), 0);
  const double added_ms = *full.Find("compute_ms")->number() - *none.Find("compute_ms")->number();
  EXPECT_NEAR(*full.Find("recomputed")->Find("ms")->number(), added_ms, 0.2 * added_ms);
  // Backward does not read a block's last product, and those are 30% of a layer's weights.
  EXPECT_NEAR(*full.Find("recomputed")->Find("share_of_forward")->number(), 0.72, 0.08);
}

TEST_F(Budget, RecomputingCountsUnevenMicrobatchesAndSplitSequencesAsTheyRun) {
  for (const Words& layout :
       {Words{"--train.batch=6", "--train.microbatches=2"},
        {"--parallel.cp=2", "--parallel.cp_exchange=ring", "--train.seq_len=65536"}}) {
    const Words job = OnGpus() + layout + Words{"--train.memory_limit=1TiB"};
    const Json none = Plan(job + Words{"--train.recompute=none"});
    const Json full = Plan(job + Words{"--train.recompute=full"});
    const double added_ms = *full.Find("compute_ms")->number() - *none.Find("compute_ms")->number();
    EXPECT_NEAR(*full.Find("recomputed")->Find("ms")->number(), added_ms, 0.2 * added_ms)
        << layout[0];
  }
}

TEST_F(Budget, AProgramIsCountedByItsOwnExamples) {
  const auto page_of = [&](const std::string& name) {
    EXPECT_THAT(RunWeft({"plan", OraclePath(name, "run.toml"), "--machine=cpu", "--train.steps=10",
                         "--html=" + Path("plan.html")}),
                Succeeds());
    return ContentsOf(Path("plan.html"));
  };
  EXPECT_THAT(page_of("program_llama"), ::testing::HasSubstr(" × 14 tokens a step"));
  EXPECT_THAT(page_of("program_convnet"),
              ::testing::AllOf(::testing::HasSubstr(" examples a step"),
                               ::testing::HasSubstr(" examples, take "),
                               ::testing::Not(::testing::HasSubstr("tokens/s"))));
}

TEST_F(Budget, ThePageFoldsLayersLabelsMemoryAndExplainsItsTerms) {
  const std::string page = Page(OnGpus() + Words{"--train.memory_limit=12GiB"});
  EXPECT_THAT(page, ::testing::ContainsRegex("<td>model.layers.[{]0–3[}].mlp.up_proj.weight</td>"
                                             "<td[^>]*>4</td>[^\n]*<td>0–3</td></tr>"));
  EXPECT_THAT(page, ::testing::ContainsRegex("<td>lm_head.weight</td>[^\n]*<td>2–3</td></tr>"));
  EXPECT_THAT(page, ::testing::HasSubstr(">4 GiB</span>"));
  const Json plan = Plan(OnGpus());
  for (const auto& [kind, bytes] : *plan.Find("peak_bytes_by_kind")->object())
    EXPECT_THAT(page, ::testing::HasSubstr("<dt>" + kind + "</dt>"));
}

}  // namespace
}  // namespace weft::trainer
