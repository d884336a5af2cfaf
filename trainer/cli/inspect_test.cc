// weft plan, verify and opt.
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "autograd/base/types.h"
#include "autograd/testing/status_matchers.h"
#include "trainer/io/json.h"
#include "trainer/testing/run_weft.h"
#include "trainer/testing/scratch_files.h"

namespace weft::trainer {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using Words = std::vector<std::string>;

std::string Llama(
    int layers, std::string_view heads = R"("num_attention_heads": 8, "num_key_value_heads": 4)") {
  return absl::StrCat(
      R"({"model_type": "llama", "vocab_size": 50257, "hidden_size": 72, "head_dim": 8, "intermediate_size": 96, )",
      heads, R"(, "num_hidden_layers": )", layers, "}");
}

std::string Gpt2(int layers) {
  return absl::StrCat(R"({"model_type": "gpt2", "n_embd": 64, "n_head": 4, "n_layer": )", layers,
                      "}");
}

Json Plan(std::string_view config, Words flags) {
  const ScratchFolder folder;
  folder.Write("config.json", config);
  folder.Write("pytorch_model.bin", "weights that are never opened");
  flags.insert(
      flags.begin(),
      {"plan", folder.Write("run.toml", "[model]\npath = '.'\n[train]\nbatch = 4\nseq_len = 32\n"),
       "--json"});
  const Outcome outcome = RunWeft(flags);
  EXPECT_EQ(outcome.exit_status, 0) << outcome.err;
  return ParseJson(outcome.out).value();
}

int64_t Figure(const Json& plan, std::string_view kind, std::string_view figure = "count") {
  return *plan.Find("collectives")->Find(kind)->Find(figure)->integer();
}

TEST(Plan, ATensorParallelLayerHasTwoCollectivesForwardAndTwoBackward) {
  for (const auto& [one, two] : {std::pair(Llama(1), Llama(2)), std::pair(Gpt2(1), Gpt2(2))}) {
    for (const char* tp : {"--parallel.tp=2", "--parallel.tp=4"}) {
      const Json small = Plan(one, {tp});
      const Json large = Plan(two, {tp});
      EXPECT_EQ(Figure(large, "all_reduce") - Figure(small, "all_reduce"), 4) << two;
      EXPECT_EQ(Figure(large, "all_gather") + Figure(large, "reduce_scatter") +
                    Figure(large, "all_to_all"),
                0)
          << two;
    }
  }
}

TEST(Plan, SequenceParallelismTurnsThemIntoGathersAndScatters) {
  for (const auto& [one, two] : {std::pair(Llama(1), Llama(2)), std::pair(Gpt2(1), Gpt2(2))}) {
    const Json small = Plan(one, {"--parallel.tp=2", "--parallel.sequence_parallel"});
    const Json large = Plan(two, {"--parallel.tp=2", "--parallel.sequence_parallel"});
    EXPECT_EQ(Figure(large, "all_gather") - Figure(small, "all_gather"), 4) << two;
    EXPECT_EQ(Figure(large, "reduce_scatter") - Figure(small, "reduce_scatter"), 4) << two;
    EXPECT_EQ(Figure(large, "all_to_all"), 0) << two;
  }
}

TEST(Plan, UnevenHeadsAndVocabulariesAreSplitAndLogitsNeverMove) {
  const std::string config = Llama(2, R"("num_attention_heads": 9, "num_key_value_heads": 3)");
  const int64_t alone = *Plan(config, {}).Find("state_bytes")->integer();
  for (const int tp : {2, 6}) {
    const Json plan = Plan(config, {absl::StrCat("--parallel.tp=", tp)});
    EXPECT_EQ(plan.Find("layout")->Find("tp")->integer(), tp);
    EXPECT_LT(*plan.Find("state_bytes")->integer(), 1.02 * alone / tp);
    EXPECT_EQ(Figure(plan, "all_gather") + Figure(plan, "all_to_all"), 0);
    EXPECT_LT(Figure(plan, "all_reduce", "bytes"), F32({4, 32, 50257}).bytes() / 20);
  }
}

TEST(Plan, ItsPeakIsWhatTrainingPlans) {
  const ScratchFolder out;
  const auto run = [&](const char* command, const std::string& flag) {
    return RunWeft({command, OraclePath("gpt2_tied", "run.toml"), "--parallel.tp=2",
                    "--parallel.dp=3", "--parallel.cp=3", "--parallel.zero=1",
                    "--train.microbatches=2", flag});
  };
  ASSERT_EQ(run("train", "--output.dir=" + out.path()).exit_status, 0);
  EXPECT_EQ(ParseJson(run("plan", "--json").out)->Find("peak_bytes")->integer(),
            ReadJsonObject(out.Path("summary.json"))->Find("planned_bytes")->integer());
  EXPECT_THAT(run("plan", "--train.memory_limit=1KiB").out,
              HasSubstr("does not fit the limit of 1.0 KiB"));
}

TEST(Verify, AgreesWithOneDeviceAndWithPyTorch) {
  const Outcome outcome =
      RunWeft({"verify", OraclePath("gpt2_tied", "run.toml"), "--parallel.dp=2", "--parallel.tp=3",
               "--parallel.cp=2", "--parallel.sequence_parallel", "--train.microbatches=3"});
  EXPECT_EQ(outcome.exit_status, 0) << outcome.err;
  EXPECT_THAT(outcome.out, HasSubstr("loss 6.064181947, gradient norm 3.158792947"));
}

TEST(Opt, RunsPassesAndExplains) {
  const ScratchFolder folder;
  const std::string path = folder.Write(
      "g.weft",
      "mesh [tp=2]\r\n%x = input : f32[4,6]<_, tp>\r\n%s = reduce_sum %x (axes=[1])\r\n"
      "%y = exp %s\r\noutput y = %y");
  EXPECT_EQ(RunWeft({"opt", path, "--passes=complete,partition"}).out, R"(mesh [tp=2]
partitioned
%x = input : f32[4,6]<_, tp>  # shard [4,3]
%s = reduce_sum %x (axes=[1]) : f32[4]<_ | sum tp>
%0 = all_reduce %s : f32[4]
%1 = wait %0 : f32[4]
%y = exp %1 : f32[4]
output y = %y
)");
  EXPECT_THAT(RunWeft({"opt", path, "--passes=all", "--explain=s"}).out,
              AllOf(HasSubstr("left partial"),
                    HasSubstr("all_reduce from <_ | sum tp> to <_>, because line 4: exp")));
  const std::string explained = RunWeft({"opt", path, "--explain", "--passes=all"}).out;
  EXPECT_THAT(explained, HasSubstr("# %x: marked <_, tp>"));
  EXPECT_EQ(RunWeft({"opt", folder.Write("again.weft", explained)}).exit_status, 0);
  EXPECT_THAT(RunWeft({"opt", path, "--passes=shard"}).err,
              HasSubstr("no pass named shard; there are"));
  EXPECT_THAT(RunWeft({"opt", path, "--passes=partition"}).err,
              HasSubstr("needs complete to run first"));
}

TEST(Opt, SaysWhyAPassDeclined) {
  const ScratchFolder folder;
  const std::string path =
      folder.Write("g.weft", "%x = input : f32[4]\n%y = exp %x\noutput y = %y");
  const Outcome outcome = RunWeft({"opt", path, "--passes=bfloat16"});
  EXPECT_EQ(outcome.exit_status, 0);
  EXPECT_THAT(outcome.err, HasSubstr("bfloat16: Everything stays in float32"));
}

TEST(Opt, AnImpossibleMarkNamesTheLineTheOpAndTheLayout) {
  const ScratchFolder folder;
  const Outcome outcome = RunWeft(
      {"opt", folder.Write("g.weft",
                           "mesh [tp=2]\n%x = input : f32[4,6]\n%y = exp %x : f32[4,6]<tp, tp>")});
  EXPECT_EQ(outcome.exit_status, 2);
  EXPECT_THAT(
      outcome.err,
      HasSubstr("g.weft: line 3: exp: layout <tp, tp> on mesh [tp=2] uses mesh axis tp twice"));
}

}  // namespace
}  // namespace weft::trainer
