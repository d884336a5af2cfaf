// A folder with a run that takes a moment, and ways to look at what `weft` makes of it.
#pragma once

#include <algorithm>
#include <fstream>
#include <iterator>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "autograd/testing/status_matchers.h"
#include "trainer/io/json.h"
#include "trainer/testing/run_weft.h"
#include "trainer/testing/scratch_files.h"

namespace weft::trainer {

using Words = std::vector<std::string>;

MATCHER_P2(Exits, status, message, "") {
  *result_listener << "exit status " << arg.exit_status << ": " << arg.out << arg.err;
  return arg.exit_status == status && ::testing::Value(arg.out + arg.err, message);
}

inline auto Succeeds() { return Exits(0, ::testing::_); }
inline auto IsRefused(const std::string& words) { return Exits(2, ::testing::HasSubstr(words)); }

// GPT-2 drops out a tenth unless told otherwise.
inline constexpr std::string_view kModel =
    R"({"model_type": "gpt2", "vocab_size": 256, "n_embd": 16,
    "n_layer": 2, "n_head": 2, "n_positions": 16})";

// An epoch is 22 sequences, or five and a half steps.
inline constexpr std::string_view kRunFile = R"(
model.path = 'model'
data.train = 'text.txt'
train = {steps = 12, batch = 4, seq_len = 16, threads = 1, device = 'cpu'}
optim = {lr = 0.01, schedule = 'cosine', warmup_steps = 2}
output.dir = 'out'
)";

// For a run that goes on until it is stopped.
inline const Words kEndless = {"--train.steps=1000000", "--optim.schedule=constant"};

inline Words operator+(Words first, const Words& more) {
  first.insert(first.end(), more.begin(), more.end());
  return first;
}

class TinyRun : public ::testing::Test {
 protected:
  TinyRun() {
    std::string text;
    for (int i = 0; text.size() < 353; ++i) absl::StrAppend(&text, i * i % 977, " ");
    folder_.Write("text.txt", text.substr(0, 353));
    folder_.Write("valid.txt", text.substr(100, 161));
    folder_.Write("model/config.json", kModel);
    folder_.Write("run.toml", kRunFile);
  }

  Words Command(const std::string& name, const Words& flags) const {
    return Words{name, Path("run.toml")} + flags;
  }
  Outcome Train(const Words& flags = {}) const { return RunWeft(Command("train", flags)); }
  std::string Path(std::string_view name) const { return folder_.Path(name); }
  std::string Into(std::string_view name) const { return "--output.dir=" + Path(name); }
  std::string Valid() const { return "--data.valid=" + Path("valid.txt"); }

  double ValidLoss(const Words& flags) const {
    const Outcome outcome = RunWeft(Command("eval", flags + Words{"--json"}));
    EXPECT_THAT(outcome, Succeeds());
    return FieldOf(ParseJson(outcome.out).value_or(Json()), "valid_loss").number().value_or(-1);
  }

  Words Checkpoints() const { return ListFolder(Path("out/checkpoints")).value(); }
  Json Summary(std::string_view key) const {
    return *ReadJsonObject(Path("out/summary.json"))->Find(key);
  }
  int64_t NumberIn(std::string_view file, std::string_view key) const {
    const Json json = ReadJsonObject(Path(file)).value_or(Json());
    return FieldOf(json, key).integer().value_or(-1);
  }
  std::string Weights(const std::string& run) const {
    return ContentsOf(Path(run + "/model/model.safetensors"));
  }

  // Every line, less its times.
  Words Figures(const std::string& run) const {
    Words lines;
    for (Json& line : ReadJsonLines(Path(run + "/metrics.jsonl"))) {
      for (const char* key : {"step_ms", "tokens_per_s", "comm_wait_ms"}) line.Set(key, 0);
      lines.push_back(line.Dump());
    }
    return lines;
  }

  std::vector<float> Column(const std::string& run, std::string_view key) const {
    std::vector<float> values;
    for (const Json& line : ReadJsonLines(Path(run + "/metrics.jsonl"))) {
      if (const Json* value = line.Find(key)) values.push_back(*value->number());
    }
    return values;
  }

  // Trains without a break elsewhere, and expects what is in "out".
  void ExpectUnbrokenBits(const Words& flags) const {
    ASSERT_THAT(Train(flags + Words{Into("unbroken"), "--start_over"}), Succeeds());
    EXPECT_EQ(Figures("out"), Figures("unbroken"));
    EXPECT_TRUE(Weights("out") == Weights("unbroken"));
  }

  int64_t StepsLogged() const {
    // ContentsOf would fail if a resuming run shortened the file during the read.
    std::ifstream file(Path("out/metrics.jsonl"));
    return std::count(std::istreambuf_iterator<char>(file), {}, '\n');
  }

  void AwaitStep(const WeftProcess& run, int64_t step) const {
    while (run.IsRunning() && StepsLogged() < step) absl::SleepFor(absl::Milliseconds(1));
  }

  pid_t FirstRank() const {
    return std::stoi(ContentsOf(Path("out/.lock")).substr(sizeof("process")));
  }

  void FlipABit(std::string_view name) const {
    std::string bytes = ContentsOf(Path(name));
    bytes[bytes.size() - 9] ^= 1;
    folder_.Write(name, bytes);
  }

  ScratchFolder folder_;
};

}  // namespace weft::trainer
