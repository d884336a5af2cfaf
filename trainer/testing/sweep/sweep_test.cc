// Everything together: a drawn run, stopped and resumed under drawn layouts, gives what one device
// gives. Each launch takes the path of `weft train`, from its run file on.
#include <cmath>
#include <cstdlib>
#include <iostream>
#include <map>
#include <memory>
#include <span>
#include <sstream>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "autograd/testing/meaning.h"
#include "autograd/testing/status_matchers.h"
#include "trainer/config/run_config.h"
#include "trainer/io/file.h"
#include "trainer/io/json.h"
#include "trainer/io/path.h"
#include "trainer/io/safetensors.h"
#include "trainer/io/text.h"
#include "trainer/models/adapter_file.h"
#include "trainer/models/job.h"
#include "trainer/models/weights.h"
#include "trainer/planner/run_machine.h"
#include "trainer/testing/sweep/draw.h"
#include "trainer/train/train.h"

namespace weft::trainer {
namespace {

// Relative; for a weight, to how far training moved it.
struct Tolerances {
  double loss, grad_norm, weight;
};

constexpr Tolerances kFloat32 = {1e-5, 1e-4, 1e-3};
// Each layout rounds at other places, so these catch only gross faults.
constexpr Tolerances kBFloat16 = {0.03, 0.2, 1};

// Moves that are smaller than this are lost in the rounding of a weight near 1.
constexpr double kLeastMove = 1e-3;

absl::Status Launch(const RunConfig& config) {
  WEFT_ASSIGN_OR_RETURN(const auto job, PrepareJob(config, 0));
  WEFT_ASSIGN_OR_RETURN(job->options.machine, MachineToRunOn(config, nullptr));
  std::ostringstream progress;
  return Train(config, *job, {progress});
}

// As a user finds it: from the refusal of a limit that is too low.
absl::StatusOr<int64_t> LeastMemoryLimit(RunConfig config) {
  constexpr std::string_view kBefore = "needs at least ";
  config.engine.memory_limit = 1;
  const absl::Status refusal = Launch(config);
  const size_t at = refusal.message().find(kBefore);
  if (at == std::string_view::npos)
    return absl::InternalError("a limit of one byte gives " + refusal.ToString());
  return std::stoll(std::string(refusal.message().substr(at + kBefore.size())));
}

// By name and step.
using Figures = std::map<std::pair<std::string, int64_t>, double>;

Figures FiguresOf(const RunConfig& run) {
  const std::string text = ReadText(JoinPath(run.output.dir, "metrics.jsonl")).value();
  Figures figures;
  for (const std::string_view row : absl::StrSplit(text, '\n', absl::SkipEmpty())) {
    const Json line = ParseJson(row).value();
    for (const char* name : {"loss", "grad_norm", "valid_loss", "balance_loss", "expert_load"}) {
      if (const Json* value = line.Find(name))
        figures[{name, *line.Find("step")->integer()}] = value->number().value_or(NAN);
    }
  }
  return figures;
}

// From the run's merged model, or from its adapter.
std::vector<float> TrainedWeight(const RunConfig& run, const Job& job, const Value& parameter) {
  std::vector<float> values(NumElements(parameter.shape()));
  if (!IsBaseWeight(parameter)) {
    Adaptation trained = *job.lora;
    trained.file = JoinPath(run.output.dir, "adapter/adapter_model.safetensors");
    const Initializer read = AdapterFileInitializer(job.model, trained, nullptr).value();
    EXPECT_OK(read(parameter, Window::Whole(parameter.shape()), values));
    return values;
  }
  const SafetensorsReader reader =
      SafetensorsReader::Open(JoinPath(run.output.dir, "model/model.safetensors")).value();
  std::span<float> rest = values;
  for (const NamedShape& tensor :
       StoredTensorsOf(parameter.name(), job.model.weights.at(parameter.name()))) {
    const Window whole = Window::Whole(tensor.shape);
    EXPECT_OK(reader.Read(tensor.name, whole, rest.first(whole.size())));
    rest = rest.subspan(whole.size());
  }
  return values;
}

double RootMeanSquareGap(const std::vector<float>& a, const std::vector<float>& b) {
  double squares = 0;
  for (size_t i = 0; i < a.size(); ++i) squares += std::pow(double{a[i]} - b[i], 2);
  return std::sqrt(squares / static_cast<double>(a.size()));
}

void ExpectSameFigures(const RunConfig& run, const RunConfig& alone, const Tolerances& tolerances) {
  const Figures figures = FiguresOf(run);
  for (const auto& [key, expected] : FiguresOf(alone)) {
    const auto& [name, step] = key;
    if (name == "valid_loss" && step < run.train.steps && !figures.contains(key)) continue;
    ASSERT_TRUE(figures.contains(key)) << name << " at step " << step;
    const double tolerance = name == "grad_norm" ? tolerances.grad_norm : tolerances.loss;
    EXPECT_NEAR(figures.at(key), expected, tolerance * expected) << name << " at step " << step;
  }
}

void ExpectSameWeights(const RunConfig& run, const RunConfig& alone, const Tolerances& tolerances) {
  ASSERT_OK_AND_ASSIGN(const auto job, PrepareJob(alone, 0));
  for (const Value* input : job->model.graph->inputs()) {
    if (input->kind() != ValueKind::kParameter) continue;
    const std::vector<float> expected = TrainedWeight(alone, *job, *input);
    std::vector<float> initial(expected.size());
    ASSERT_OK(job->options.initializer(*input, Window::Whole(input->shape()), initial));
    EXPECT_LE(RootMeanSquareGap(TrainedWeight(run, *job, *input), expected),
              tolerances.weight * (RootMeanSquareGap(initial, expected) + kLeastMove))
        << input->name();
  }
}

std::string ToToml(const RunKeys& keys) {
  std::string text;
  for (const auto& [key, value] : keys) absl::StrAppend(&text, key, " = ", value.Dump(), "\n");
  return text;
}

// A draw's folder stays among the test's outputs unless it passes, so even a crash leaves its
// files.
class Sweep : public ::testing::TestWithParam<int> {
 protected:
  Sweep() {
    const char* outputs = std::getenv("TEST_UNDECLARED_OUTPUTS_DIR");
    folder_ = JoinPath(outputs != nullptr ? outputs : ::testing::TempDir(),
                       absl::StrCat("seed-", GetParam()));
  }

  void SetUp() override {
    ASSERT_OK(RemovePath(folder_));
    ASSERT_OK(CreateFolder(JoinPath(folder_, "model")));
    for (const auto& [name, contents] : drawn_.files)
      ASSERT_OK(WriteFile(JoinPath(folder_, name), contents));
  }

  void TearDown() override {
    if (!HasFailure()) {
      EXPECT_OK(RemovePath(folder_));
      return;
    }
    std::cout << "Seed " << GetParam()
              << " failed. To repeat it, remove the runs' output folders from " << folder_
              << ", and give `weft train` its run files in this order.\n\n# model/config.json\n"
              << drawn_.files.at("model/config.json") << "\n\n# all run files\n"
              << ToToml(drawn_.keys) << launched_;
  }

  // Writes a run file, and gives what it says.
  absl::StatusOr<RunConfig> Write(std::string_view name, const RunKeys& keys) const {
    const std::string path = JoinPath(folder_, name);
    WEFT_RETURN_IF_ERROR(WriteFile(path, ToToml(drawn_.keys) + ToToml(keys)));
    return LoadRunConfig(path);
  }

  absl::StatusOr<RunConfig> Train(std::string_view name, const DrawnLaunch& launch,
                                  std::string_view output) {
    RunKeys keys = launch.keys;
    keys.emplace_back("output.dir", output);
    absl::StrAppend(&launched_, "\n# ", name, "\n", ToToml(keys));
    WEFT_ASSIGN_OR_RETURN(RunConfig config, Write(name, keys));
    if (launch.memory_room) {
      WEFT_ASSIGN_OR_RETURN(const int64_t least, LeastMemoryLimit(config));
      keys.emplace_back("train.memory_limit", std::llround(*launch.memory_room * least));
      launched_ += ToToml({keys.back()});
      WEFT_ASSIGN_OR_RETURN(config, Write(name, keys));
    }
    WEFT_RETURN_IF_ERROR(WithContext(Launch(config), name));
    return config;
  }

  const DrawnRun drawn_ = DrawRun(GetParam());

 private:
  std::string folder_;
  std::string launched_;  // What each run file has of its own.
};

TEST_P(Sweep, GivesTheOneDeviceResult) {
  ASSERT_OK_AND_ASSIGN(const RunConfig alone,
                       Train("alone.toml", {{{"train.threads", 1}, {"eval.every", 1}}}, "alone"));
  RunConfig run;
  int64_t stopped_after = 0;
  for (size_t i = 0; i < drawn_.launches.size(); ++i) {
    ASSERT_OK_AND_ASSIGN(run,
                         Train(absl::StrCat("launch-", i + 1, ".toml"), drawn_.launches[i], "out"));
    ASSERT_OK_AND_ASSIGN(const Json summary,
                         ReadJsonObject(JoinPath(run.output.dir, "summary.json")));
    EXPECT_EQ(summary.Find("resumed_from")->integer(), stopped_after);
    if (run.engine.memory_limit)
      EXPECT_LE(summary.Find("planned_bytes")->integer(), run.engine.memory_limit);
    stopped_after = run.train.stop_after;
  }
  const bool coarse = run.engine.precision == Precision::kBFloat16;
  ExpectSameFigures(run, alone, coarse ? kBFloat16 : kFloat32);
  ExpectSameWeights(run, alone, coarse ? kBFloat16 : kFloat32);
  if (!coarse) return;

  // Those tolerances would let a stale narrow copy pass. A resume makes the copies anew, so in one
  // layout it must change no bit.
  DrawnLaunch to_the_end = drawn_.launches[0];
  std::erase_if(to_the_end.keys, [](const auto& key) { return key.first == "train.stop_after"; });
  ASSERT_OK_AND_ASSIGN(const RunConfig whole, Train("whole.toml", to_the_end, "whole"));
  ASSERT_OK(Train("stopped.toml", drawn_.launches[0], "resumed").status());
  ASSERT_OK_AND_ASSIGN(const RunConfig resumed, Train("resumed.toml", to_the_end, "resumed"));
  ExpectSameFigures(resumed, whole, {});
  ExpectSameWeights(resumed, whole, {});
}

INSTANTIATE_TEST_SUITE_P(Seed, Sweep, ::testing::Range(0, autograd::NumDraws(80)));

}  // namespace
}  // namespace weft::trainer
