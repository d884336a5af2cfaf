#include <cstdlib>
#include <random>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "autograd/testing/status_matchers.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "trainer/config/run_config.h"
#include "trainer/testing/scratch_files.h"

namespace weft::trainer {
namespace {

using ::testing::ElementsAre;

constexpr std::string_view kEveryKey = R"([model]
path = "gpt2"
init = "auto"
freeze = []
[data]
train = ["a.txt"]
valid = []
shuffle = true
pack = false
overflow = "error"
[train]
steps = 100
max_minutes = 0
stop_after = 0
batch = 8
seq_len = 256
microbatches = 1
seed = 0
device = "auto"
dtype = "auto"
threads = 0
recompute = "none"
memory_limit = "auto"
[optim]
name = "adamw"
lr = 3e-4
min_lr = 0.0
schedule = "constant"
warmup_steps = 0
betas = [0.9, 0.95]
eps = 1e-8
weight_decay = 0.1
clip_norm = 1.0
[parallel]
dp = 1
tp = 1
cp = 1
pp = 1
ep = 1
sequence_parallel = false
zero = 0
zero_group = 0
offload = []
schedule = "1f1b"
chunks = 1
overlap = "full"
auto_ranks = 0
processes = false
timeout_s = 300
[checkpoint]
every = 0
every_minutes = 30
keep = 3
keep_every = 0
from = ""
[eval]
every = 0
max_batches = 0
[output]
dir = "out"
trace = false
[debug]
link_mb_per_s = 0
)";

class RunFile : public ::testing::Test {
 protected:
  absl::StatusOr<RunConfig> Load(std::string_view text,
                                 const std::vector<std::string>& flags = {}) {
    return LoadRunConfig(folder_.Write("small.toml", text), flags);
  }

  // `text` starts on line 2.
  absl::StatusOr<RunConfig> With(std::string_view text,
                                 const std::vector<std::string>& flags = {}) {
    return Load(absl::StrCat("model.path = 'm'\n", text), flags);
  }

  ScratchFolder folder_;
};

TEST_F(RunFile, KnowsEveryKey) {
  ASSERT_OK_AND_ASSIGN(const RunConfig config, Load(kEveryKey));
  EXPECT_EQ(config.parallel.dp, 1);
  EXPECT_EQ(config.output.dir, folder_.Path("out"));
}

TEST_F(RunFile, LeavesUnsetWhatWasNotGiven) {
  ASSERT_OK_AND_ASSIGN(const RunConfig config, With(""));
  EXPECT_FALSE(config.parallel.dp || config.train.epochs || config.engine.memory_limit);
  EXPECT_EQ(config.output.dir, folder_.Path("runs/small"));
  EXPECT_THAT(Load(""), FailsWith("small.toml: model.path is not set"));
}

TEST_F(RunFile, FlagsWinAndNeedNoQuotes) {
  ASSERT_OK_AND_ASSIGN(
      const RunConfig config,
      With("[train]\r\nbatch = 2\r\nseq_len = 1e2\r\n[data]\r\noverflow = 'drop'",
           {"--train.batch=1_000", "--optim.lr=.5", "--optim.name=sgd", "--optim.betas=[0, 0.5]",
            "--data.shuffle=false", "--parallel.processes", "--model.freeze=[*.wte.*, '*.bias']",
            "--output.dir=/123", R"(--data.train=["/a,b", "/c"])", "--train.dtype=\"float32\""}));
  EXPECT_EQ(config.train.batch, 1000);
  EXPECT_EQ(config.train.seq_len, 100);
  EXPECT_EQ(config.engine.precision, Precision::kFloat32);
  EXPECT_EQ(config.data.overflow, Overflow::kDrop);
  EXPECT_EQ(config.optim.lr, 0.5);
  EXPECT_EQ(config.optim.name, "sgd");
  EXPECT_EQ(config.optim.settings.at("beta1"), 0);
  EXPECT_EQ(config.optim.settings.at("beta2"), 0.5);
  EXPECT_FALSE(config.data.shuffle);
  EXPECT_TRUE(config.parallel.processes);
  EXPECT_THAT(config.model.freeze, ElementsAre("*.wte.*", "*.bias"));
  EXPECT_THAT(config.data.train, ElementsAre("/a,b", "/c"));
  EXPECT_EQ(config.output.dir, "/123");
}

TEST_F(RunFile, HasLimitsAboveWhatUsersWrite) {
  std::string files;
  std::string key = "a";
  for (int i = 0; i < 10'000; ++i) {
    absl::StrAppend(&files, "'part=", i, "/a.b.txt', ");
    key += R"(."b,\"")";
  }
  ASSERT_OK_AND_ASSIGN(const RunConfig config,
                       With("data.train = [" + files + "] # .................="));
  EXPECT_EQ(config.data.train.size(), 10'000);
  for (const std::string& text :
       {key + " = 1", "[" + key + "]", "x = ['''a'''', {" + key + " = 1}]"})
    EXPECT_THAT(With(text), FailsWith("line 2: keys are nested too deeply"));
  EXPECT_THAT(With("x = " + std::string(10'000, '[')), FailsWith("nested"));
  EXPECT_THAT(With(std::string(16 << 20, ' ')), FailsWith("such a file may have 16777216"));
}

TEST_F(RunFile, PathsAreRelativeToTheFileOrToTheUser) {
  folder_.Write("sub/a.toml", "model.path = 'm'\ndata.train = '*.txt'");
  EXPECT_EQ(LoadRunConfig(folder_.Path("sub/a.toml"), {})->model.path, "m");  // A hub name, so far.
  folder_.Write("sub/m/config.json", "{}");
  const std::vector<std::string> flags = {"--output.dir=out"};
  setenv("BUILD_WORKING_DIRECTORY", folder_.path().c_str(), 1);
  const absl::StatusOr<RunConfig> config = LoadRunConfig("sub/a.toml", flags);
  unsetenv("BUILD_WORKING_DIRECTORY");
  ASSERT_OK(config);
  EXPECT_EQ(config->model.path, folder_.Path("sub/m"));
  EXPECT_THAT(config->data.train, ElementsAre(folder_.Path("sub/*.txt")));
  EXPECT_EQ(config->output.dir, folder_.Path("out"));
}

TEST_F(RunFile, TakesStepsOrEpochs) {
  EXPECT_THAT(With("[train]\nsteps = 1\nepochs = 1"), FailsWith("line 4: give train.steps or"));
  EXPECT_EQ(TotalSteps(With("train.epochs = 3", {"--train.steps=5"})->train, 20), 5);
  EXPECT_EQ(TotalSteps(With("train.steps = 5", {"--train.epochs=3"})->train, 20), 8);
  EXPECT_EQ(TotalSteps({.epochs = 1.1, .batch = 10}, 100), 11);
  EXPECT_EQ(TotalSteps({.epochs = 1e-9}, 100), 1);
}

TEST_F(RunFile, TakesOneOfTwoKeysThatSayTheSame) {
  EXPECT_THAT(With("[data]\nvalid = 'a'\nvalid_fraction = 0.1"),
              FailsWith("give data.valid or data.valid_fraction, not both"));
  EXPECT_OK(With("[data]\nvalid = 'a'\nvalid_fraction = 0.0"));
  EXPECT_EQ(With("data.valid_fraction = 0.1", {"--data.valid=a"})->data.valid_fraction, 0);
  EXPECT_THAT(With("[optim]\nwarmup_ratio = 0.1\nwarmup_steps = 5"), FailsWith("not both"));
  EXPECT_EQ(With("optim.warmup_steps = 5", {"--optim.warmup_ratio=0.1"})->optim.warmup_steps, 0);
}

TEST_F(RunFile, EntriesOfDataHaveSettingsOfTheirOwn) {
  DataEntry table = "/b.csv";
  table.weight = 3;
  table.kind = DataKind::kRows;
  table.fields = FieldNames{{"prompt", "q"}};
  const std::string list =
      R"(["/a", { path = "/b.csv", weight = 3, kind = "rows", fields = { prompt = "q" } }])";
  EXPECT_THAT(With("data.train = " + list)->data.train, ElementsAre("/a", table));
  EXPECT_THAT(With("", {"--data.train=" + list})->data.train, ElementsAre("/a", table));
  EXPECT_THAT(With("", {"--data.train=/{a}.txt"})->data.train, ElementsAre("/{a}.txt"));
  EXPECT_EQ(With("[[data.train]]\npath = 'b'\nweight = 1")->data.train[0].path, folder_.Path("b"));
  EXPECT_EQ(With("", {"--data.fields={prompt = 'q'}"})->data.format.fields, table.fields);

  const std::vector<std::pair<std::string_view, std::string_view>> cases = {
      {"data.train = [{weight = 1}]", "expected a path, or a table"},
      {"data.train = [{path = 'a', wieght = 1}]", "data.train: unknown key wieght"},
      {"data.train = [{path = 'a', weight = -1}]", "weight = -1: expected a number"},
      {"data.train = [{path = 'a', fields = {q = 'prompt'}}]", R"("q" is not a field that Weft)"},
      {"data.valid = [{path = 'a', weight = 2}]", "validation reads each sequence once"},
      {"data.valid_fraction = 1", "at least 0 and below 1"},
      {"optim.decay_steps = 5", R"(needs optim.schedule = "wsd")"}};
  for (const auto& [text, message] : cases) EXPECT_THAT(With(text), FailsWith(message));
}

TEST_F(RunFile, ReadsSizes) {
  const auto limit = [&](const std::string& text) {
    return With("", {"--train.memory_limit=" + text});
  };
  EXPECT_EQ(limit("6GiB")->engine.memory_limit, int64_t{6} << 30);
  EXPECT_EQ(limit("1.5 gb")->engine.memory_limit, 1'500'000'000);
  EXPECT_EQ(limit("512M")->engine.memory_limit, 512 << 20);
  EXPECT_EQ(limit("4096")->engine.memory_limit, 4096);
  EXPECT_FALSE(With("train.memory_limit = 9", {"--train.memory_limit=auto"})->engine.memory_limit);
  for (const char* bad : {"", "0", "-1GiB", "GiB", "6iB", "six", "1e30", "nan"}) {
    EXPECT_THAT(limit(bad), FailsWith("a size such as")) << bad;
  }
}

TEST_F(RunFile, NamesThePlaceAndTheCause) {
  const std::vector<std::pair<std::string_view, std::string_view>> cases = {
      {"[train]\nstesp = 1",
       "small.toml: line 3: unknown key train.stesp; did you mean train.steps?"},
      {"[trian]", "line 2: unknown section [trian]; did you mean [train]?"},
      {"[optimizer]", "did you mean [optim]?"},
      {"train.lr = 1", "did you mean optim.lr?"},
      {"optim.learning_rate = 1", "did you mean optim.lr?"},
      {"train.batch_size = 1", "did you mean train.batch?"},
      {"steps = 1", "did you mean train.steps?"},
      {"[[train]]", "line 2: train is a section"},
      {"train.steps = '5'", "line 2: train.steps = \"5\": expected a whole number from 1 to"},
      {"train.batch = 0", "expected a whole number"},
      {"train.batch = 2.5", "expected a whole number"},
      {"train.batch = 2026-01-01", "expected a whole number"},
      {"parallel.dp = 4294967297", "expected a whole number"},
      {"train.seed = 99999999999999999999", "line 2, column"},
      {"optim.lr = nan", "optim.lr = NaN: expected a number"},
      {"optim.momentum = 0.9", "optim.momentum is a setting of muon, but optim.name is adamw"},
      {"optim = {name = 'muon', momentum = 1}", "momentum must be at least 0 and below 1"},
      {"optim.betas = [0.9, 1]", "expected two numbers"},
      {"optim.name = 'adam'", R"(expected one of "adamw", "muon", "sgd")"},
      {"data.train = [1]", "data.train: expected a path, or a table"},
      {"data.shuffle = 1", "expected true or false"},
      {"output.dir = ''", "expected a path"},
      {"output.dir = \"cut", "line 2, column"},
      {"[=", "line 2, column 2: invalid TOML"},
      {"é = 1", "line 2, column 1: invalid TOML"},
      {"a = [}", "line 2, column 6: invalid TOML"},
      {"parallel.auto_ranks = -2", "line 2: parallel.auto_ranks = -2: expected a whole number"},
      {"parallel.offload = ['optimiser']", R"(expected a list of "optimizer", "parameters")"},
      {"checkpoint.keep = 0", "checkpoint.keep = 0: expected a whole number from 1"},
  };
  for (const auto& [text, message] : cases) EXPECT_THAT(With(text), FailsWith(message));
  EXPECT_OK(With("checkpoint.every_minutes = 0\ntrain.device = 'cpu'"));
  EXPECT_THAT(With("", {"--optim.rl=1"}),
              FailsWith("--optim.rl=1: unknown key optim.rl; did you mean optim.lr?"));
  EXPECT_THAT(With("", {"--train.steps"}), FailsWith("needs a value"));
  EXPECT_THAT(With("", {"train.steps=1"}), FailsWith("expected --section.key=value"));
  EXPECT_THAT(LoadRunConfig(folder_.path()), FailsWith("is a folder"));
}

TEST_F(RunFile, RefusesDeepNesting) {
  std::string key;
  for (int i = 0; i < 100'000; ++i) key += "a.";
  EXPECT_THAT(With(key + "a = 1"), FailsWith("line 2: keys are nested too deeply"));
  EXPECT_THAT(With("[" + key + "a]"), FailsWith("line 2: keys are nested too deeply"));
  EXPECT_THAT(With("a = " + std::string(100'000, '[')), FailsWith("nested value depth"));
}

TEST_F(RunFile, BlamesTheFileForAnySlipOfTheKeyboard) {
  const std::vector<std::string> slips = {"[", "]",  "{",  "}",  "=",    "\"",    "'",
                                          ".", ",",  "\\", "\n", "#",    "-",     "_",
                                          ":", "0x", "é",  "“",  "\xFF", "\"\"\""};
  std::mt19937 random(1);
  for (int trial = 0; trial < 300; ++trial) {
    std::string text(kEveryKey);
    const size_t at = random() % text.size();
    text.replace(at, trial % 10 == 0 ? text.size() : trial % 3, slips[random() % slips.size()]);
    if (const auto config = Load(text); !config.ok())
      EXPECT_THAT(config, FailsWith("small.toml: "));
  }
}

TEST(RunConfigInCode, IsHeldToTheSameRules) {
  RunConfig config{.model = {.path = "m"}};
  EXPECT_OK(ValidateRunConfig(config));
  config.train.batch = -1;
  EXPECT_THAT(ValidateRunConfig(config), FailsWith("train.batch = -1: expected"));
}

TEST(LearningRate, WarmsUpThenFollowsTheSchedule) {
  using Schedule = RunConfig::Optim::Schedule;
  const auto rates = [](Schedule schedule, int64_t warmup) {
    const RunConfig::Optim optim{
        .lr = 10, .min_lr = 2, .schedule = schedule, .warmup_steps = warmup};
    std::vector<float> all;
    for (int step = 1; step <= 5; ++step)
      all.push_back(static_cast<float>(LearningRate(optim, step, 5)));
    return all;
  };
  EXPECT_THAT(rates(Schedule::kConstant, 2), ElementsAre(5, 10, 10, 10, 10));
  EXPECT_THAT(rates(Schedule::kCosine, 2), ElementsAre(5, 10, 8, 4, 2));
  EXPECT_THAT(rates(Schedule::kLinear, 1), ElementsAre(10, 8, 6, 4, 2));
  EXPECT_THAT(rates(Schedule::kLinear, 0), ElementsAre(8.4F, 6.8F, 5.2F, 3.6F, 2));
  EXPECT_THAT(rates(Schedule::kCosine, 5), ElementsAre(2, 4, 6, 8, 10));
  EXPECT_THAT(rates(Schedule::kCosine, 10), ElementsAre(1, 2, 3, 4, 5));
}

TEST(LearningRate, HoldsUntilTheLastStepsUnderWsd) {
  RunConfig::Optim optim{.lr = 10, .min_lr = 2, .schedule = RunConfig::Optim::Schedule::kWsd};
  const auto rates = [&] {
    std::vector<double> all;
    for (int step = 1; step <= 6; ++step) all.push_back(LearningRate(optim, step, 6));
    return all;
  };
  EXPECT_THAT(rates(), ElementsAre(10, 10, 10, 10, 10, 10));
  optim.warmup_ratio = 0.25;
  optim.decay_steps = 2;
  EXPECT_THAT(rates(), ElementsAre(5, 10, 10, 10, 6, 2));
  optim.decay_steps = 100;
  EXPECT_THAT(rates(), ElementsAre(5, 10, 8, 6, 4, 2));
  optim.warmup_ratio = 0.1;
  EXPECT_EQ(LearningRate(optim, 3, 30), 10);
}

}  // namespace
}  // namespace weft::trainer
