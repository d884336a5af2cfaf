#include <algorithm>
#include <string>
#include <vector>

#include "absl/strings/str_replace.h"
#include "autograd/testing/status_matchers.h"
#include "trainer/cli/printable.h"
#include "trainer/io/json.h"
#include "trainer/testing/run_weft.h"
#include "trainer/testing/scratch_files.h"

namespace weft::trainer {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::StartsWith;
using Words = std::vector<std::string>;

// Exit status 2, and one line that matches.
MATCHER_P(IsBadInput, message, "") {
  *result_listener << "exit status " << arg.exit_status << ": " << arg.err;
  return arg.exit_status == 2 && std::ranges::count(arg.err, '\n') == 1 &&
         ::testing::Value(arg.err, message);
}

constexpr std::string_view kTinyLlama =
    R"({"model_type": "llama", "vocab_size": 256, "hidden_size": 32,
    "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2, "max_position_embeddings": 16})";

class Cli : public ::testing::Test {
 protected:
  Cli() {
    std::string text;
    for (int i = 0; i < 100; ++i) text += "abcdefghij";
    folder_.Write("text.txt", text);
    folder_.Write("model/config.json", kTinyLlama);
    folder_.Write("run.toml",
                  "[model]\npath = 'model'\n[data]\ntrain = ['text.txt']\n"
                  "[train]\nsteps = 3\nbatch = 4\nseq_len = 16\n[optim]\nlr = 0.01\n");
  }

  Outcome Train(Words flags = {}) const {
    flags.insert(flags.begin(), {"train", folder_.Path("run.toml"), "--start_over"});
    return RunWeft(flags);
  }

  std::string Output(const std::string& name) const { return folder_.Path("runs/run/" + name); }
  std::string Weights() const { return ContentsOf(Output("model/model.safetensors")); }

  ScratchFolder folder_;
};

TEST_F(Cli, TrainsFromAConfigAloneAndSamplesWhatItLearned) {
  const Outcome trained = Train({"--train.steps=80", "--parallel.dp=2"});
  ASSERT_EQ(trained.exit_status, 0) << trained.err;
  EXPECT_THAT(trained.out,
              AllOf(HasSubstr("step 80/80  loss 0."), HasSubstr("tokens/s"), HasSubstr("left")));
  ASSERT_OK_AND_ASSIGN(const Json summary, ReadJsonObject(Output("summary.json")));
  EXPECT_EQ(*summary.Find("status")->string(), "finished");
  EXPECT_EQ(summary.Find("ranks")->integer(), 2);
  EXPECT_GT(summary.Find("peak_rss_bytes")->integer(), summary.Find("planned_bytes")->integer());

  // More tokens than the model has positions.
  const Words sample = {"sample", "--model=" + Output("model"), "--temperature=0",
                        "--max_tokens=27"};
  const auto with = [&](const std::string& flag) {
    Words words = sample;
    words.push_back(flag);
    return RunWeft(words);
  };
  EXPECT_EQ(with("--prompt=abc").out, "abcdefghijabcdefghijabcdefghij\n");
  EXPECT_THAT(with("--ids=97,98").out, StartsWith("[97, 98, 99, 100, "));
  EXPECT_THAT(with("--ids=97,256"), IsBadInput(HasSubstr("token 2 of the prompt is 256")));
  EXPECT_THAT(with("--top_p=90"), IsBadInput(HasSubstr("from 0 to 1")));
  EXPECT_THAT(with("--top_k=many"), IsBadInput(HasSubstr("--top_k=many")));
}

TEST_F(Cli, ThreadsAndProcessesGiveTheSameBitsAndAnEarlierRunIsKept) {
  ASSERT_EQ(Train({"--parallel.dp=3", "--train.threads=1"}).exit_status, 0);
  const std::string on_threads = Weights();
  ASSERT_EQ(
      Train({"--parallel.dp=3", "--train.threads=1", "--parallel.processes=true"}).exit_status, 0);
  EXPECT_EQ(Weights(), on_threads);
  ASSERT_EQ(Train({"--model.path=" + Output("earlier-1/model")}).exit_status, 0);
  EXPECT_NE(Weights(), on_threads);
  EXPECT_EQ(ContentsOf(Output("earlier-2/model/model.safetensors")), on_threads);
  EXPECT_EQ(ReadJsonLines(Output("metrics.jsonl")).size(), 3);
}

TEST_F(Cli, BadSettingsAreNamed) {
  EXPECT_THAT(Train({"--train.step=3"}), IsBadInput(HasSubstr("train.steps")));
  EXPECT_THAT(Train({"--verbose"}), IsBadInput(HasSubstr("--verbose: unknown flag")));
  EXPECT_THAT(Train({"--model.freeze=*.mpl.*"}),
              IsBadInput(HasSubstr("model.freeze: \"*.mpl.*\" matches no parameter")));
  EXPECT_THAT(Train({"--model.freeze=*"}),
              IsBadInput(HasSubstr("model.freeze matches every parameter")));
  EXPECT_THAT(Train({"--optim.schedule=cosine", "--optim.min_lr=1"}),
              IsBadInput(HasSubstr("above optim.lr")));
  EXPECT_THAT(Train({"--train.batch=60000", "--train.microbatches=60000"}),
              IsBadInput(HasSubstr("60000 microbatches are too many")));
  EXPECT_THAT(Train({"--model.path=" + OraclePath("gpt2_tied", "model"), "--train.seq_len=33"}),
              IsBadInput(HasSubstr("only 32 positions")));
  EXPECT_THAT(Train({"--output.dir=" + folder_.Path("text.txt")}),
              IsBadInput(HasSubstr("text.txt")));
  EXPECT_THAT(RunWeft({"train", "absent.toml"}), IsBadInput(HasSubstr("absent.toml")));
  EXPECT_THAT(RunWeft({"trian"}), IsBadInput(HasSubstr("trian: unknown command")));
  EXPECT_FALSE(PathExists(Output("")));
}

TEST_F(Cli, BadFilesAreNamedOnceEvenByManyProcesses) {
  const std::string tokens = folder_.Write("tokens.bin", BytesOf(std::vector<uint16_t>(200, 300)));
  for (const char* processes : {"--parallel.processes=false", "--parallel.processes=true"}) {
    EXPECT_THAT(Train({"--data.train=" + tokens, "--parallel.dp=2", processes}),
                IsBadInput(AllOf(HasSubstr("tokens.bin"), HasSubstr("300"))));
  }
  folder_.Write("model/config.json", ContentsOf(OraclePath("llama_masked", "model/config.json")));
  folder_.Write(
      "model/model.safetensors",
      ContentsOf(OraclePath("llama_masked", "model/model.safetensors")).substr(0, 100'000));
  EXPECT_THAT(Train(), IsBadInput(HasSubstr("model.safetensors")));
  EXPECT_FALSE(PathExists(Output("")));
}

TEST_F(Cli, AModelTooLargeForMemoryIsRefusedBeforeItIsAllocated) {
  EXPECT_THAT(Train({"--train.memory_limit=100KiB"}),
              IsBadInput(HasSubstr("memory_limit is 100.0 KiB")));
  EXPECT_THAT(Train({"--train.batch=10000000"}), IsBadInput(HasSubstr("a smaller batch")));
  folder_.Write("model/config.json", absl::StrReplaceAll(kTinyLlama, {{"32", "1048576"}}));
  EXPECT_THAT(Train(), IsBadInput(AllOf(HasSubstr("does not fit in memory"), HasSubstr("TiB"))));
}

TEST_F(Cli, ABatchThatScoresNothingWarnsAndMakesNoNaN) {
  const std::string rows =
      folder_.Write("rows.jsonl", R"({"input_ids": [1, 2], "labels": [-100, -100]})"
                                  "\n"
                                  R"({"input_ids": [1, 2]})");
  const Outcome outcome =
      Train({"--data.train=" + rows, "--train.batch=1", "--data.shuffle=false"});
  ASSERT_EQ(outcome.exit_status, 0) << outcome.err;
  EXPECT_THAT(outcome.out, HasSubstr("warning: step 1 scores no token"));
  const std::vector<Json> metrics = ReadJsonLines(Output("metrics.jsonl"));
  EXPECT_EQ(metrics[0].Find("loss")->number(), 0);
  EXPECT_NEAR(*metrics[1].Find("loss")->number(), 5.5, 0.5);
}

TEST_F(Cli, WarnsOfWeightsThatTheConfigLeavesOut) {
  const std::string config = ContentsOf(OraclePath("llama_masked", "model/config.json"));
  folder_.Write("model/model.safetensors",
                ContentsOf(OraclePath("llama_masked", "model/model.safetensors")));
  folder_.Write("model/config.json", config);
  EXPECT_THAT(Train().out, ::testing::Not(HasSubstr("warning")));
  folder_.Write("model/config.json", absl::StrReplaceAll(config, {{"layers\": 4", "layers\": 3"}}));
  EXPECT_THAT(Train().out, HasSubstr("no place for 9 stored tensors, such as model.layers.3."));
}

TEST_F(Cli, DivergenceStopsTheRun) {
  const Outcome outcome =
      Train({"--optim.name=sgd", "--optim.lr=1e9", "--optim.clip_norm=0", "--train.steps=20"});
  EXPECT_EQ(outcome.exit_status, 1);
  EXPECT_THAT(outcome.out, HasSubstr("warning: all ranks skip step"));
  EXPECT_THAT(outcome.err,
              AllOf(HasSubstr("training diverged at step"), HasSubstr("11 steps in a row")));
  EXPECT_TRUE(ReadJsonLines(Output("metrics.jsonl")).back().Find("skipped")->boolean().value());
}

TEST_F(Cli, AScheduleFileIsFoundBesideTheRunFileAndGivesTheMicrobatches) {
  folder_.Write("run.toml", ContentsOf(folder_.Path("run.toml")) +
                                "[parallel]\npp = 2\nschedule = 'mine.csv'\n");
  folder_.Write("mine.csv",
                "\xEF\xBB\xBF"
                "0f0;0f1;0b1;0b0\r\n1f0;1f1;1i1;1i0;1w0;1w1\r\n");
  EXPECT_EQ(Train().exit_status, 0);
  EXPECT_THAT(Train({"--train.microbatches=3"}),
              IsBadInput(HasSubstr("mine.csv has 2 microbatches")));
  folder_.Write("mine.csv", "0F0,0B0\n1F0,1W0,1I0\n");
  EXPECT_THAT(Train(), IsBadInput(AllOf(HasSubstr("mine.csv: row 2"), HasSubstr("1W0"))));
}

TEST_F(Cli, TheLeastLimitThatARefusalNamesIsEnough) {
  const auto train = [&](int64_t limit) {
    return Train({"--parallel.dp=2", "--parallel.zero=3", "--train.recompute=auto",
                  "--train.microbatches=2", "--train.memory_limit=" + std::to_string(limit)});
  };
  const Outcome refused = train(1);
  ASSERT_THAT(refused,
              IsBadInput(AllOf(HasSubstr("parameters "), HasSubstr("offload \"optimizer\""))));
  const int64_t least = std::stoll(refused.err.substr(refused.err.find("at least ") + 9));
  EXPECT_EQ(train(least - 1).exit_status, 2);
  ASSERT_EQ(train(least).exit_status, 0);
  EXPECT_LE(ReadJsonObject(Output("summary.json"))->Find("planned_bytes")->integer(), least);
}

TEST_F(Cli, EachOffloadLowersThePeak) {
  const auto peak = [&](const std::string& kinds) {
    const Outcome plan =
        RunWeft({"plan", folder_.Path("run.toml"), "--json", "--parallel.offload=[" + kinds + "]",
                 "--train.batch=1", "--train.seq_len=256"});
    return ParseJson(plan.out).value().Find("peak_bytes")->integer().value();
  };
  for (const char* kind : {"optimizer", "parameters", "activations"})
    EXPECT_LT(peak(kind), peak("")) << kind;
}

TEST_F(Cli, ALateNormIsReportedWithItsOwnStep) {
  const auto norms = [&](const std::string& overlap) {
    EXPECT_EQ(Train({"--parallel.dp=2", "--parallel.zero=1", "--optim.clip_norm=0",
                     "--optim.skip_non_finite=false", "--debug.link_mb_per_s=20", "--output.trace",
                     "--parallel.overlap=" + overlap})
                  .exit_status,
              0);
    std::vector<double> figures;
    for (const Json& line : ReadJsonLines(Output("metrics.jsonl")))
      figures.push_back(*line.Find("grad_norm")->number());
    return figures;
  };
  const std::vector<double> plain = norms("none");
  EXPECT_EQ(plain.size(), 3);
  EXPECT_EQ(norms("full"), plain);
  EXPECT_THAT(ContentsOf(Output("trace.json")),
              AllOf(HasSubstr("\"setup\""), HasSubstr("\"cleanup\"")));
}

TEST_F(Cli, BFloat16FollowsFloat32For300Steps) {
  std::string text;
  for (int i = 0; i < 3000; ++i) text += std::to_string(i * i % 977) + " ";
  folder_.Write("text.txt", text);
  const auto means_of_fifty = [&](const std::string& dtype) {
    EXPECT_EQ(Train({"--train.steps=300", "--optim.lr=1e-3", "--train.threads=1",
                     "--train.dtype=" + dtype})
                  .exit_status,
              0);
    std::vector<double> means(6);
    for (const Json& line : ReadJsonLines(Output("metrics.jsonl")))
      means[(*line.Find("step")->integer() - 1) / 50] += *line.Find("loss")->number() / 50;
    return means;
  };
  const std::vector<double> wide = means_of_fifty("float32");
  const std::vector<double> narrow = means_of_fifty("bfloat16");
  EXPECT_NE(narrow, wide);
  for (size_t i = 0; i < wide.size(); ++i) EXPECT_NEAR(narrow[i], wide[i], 0.02 * wide[i]);
}

TEST_F(Cli, TheQuickstartsRunFileTrains) {
  const Outcome outcome =
      RunWeft({"train", "examples/quickstart/run.toml", "--data.train=" + folder_.Path("text.txt"),
               "--train.steps=1", "--output.dir=" + Output(""), "--dump=" + Output("graphs")});
  ASSERT_EQ(outcome.exit_status, 0) << outcome.err;
  EXPECT_THAT(ContentsOf(Output("graphs/00-differentiate.weft")), HasSubstr("attention_grad"));
}

TEST(Version, NamesTheReleaseAndTheCommit) {
  EXPECT_THAT(RunWeft({"--version"}).out,
              ::testing::MatchesRegex(
                  "weft [0-9]+\\.[0-9]+\\.[0-9]+ \\(commit ([0-9a-f]+(-dirty)?|unknown)\\)\n"));
}

TEST(PrintableText, PassesTextAndReplacesTheRest) {
  PrintableText text;
  EXPECT_EQ(text.Add("caf\xc3"), "caf");
  EXPECT_EQ(text.Add("\xa9 \U0001F600\n"), "é \U0001F600\n");
  EXPECT_EQ(text.Add("\x1b[2J\xc2\x9b\xc0\x80\xe2x\xff\xe2"), "\uFFFD[2J\uFFFD\uFFFD\uFFFDx\uFFFD");
  EXPECT_EQ(text.Finish(), "\uFFFD");
}

}  // namespace
}  // namespace weft::trainer
