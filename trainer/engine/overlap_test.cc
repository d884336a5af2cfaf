// Overlap must change no bit, however long each transfer takes. Run under ThreadSanitizer too.
#include <cmath>
#include <limits>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "autograd/ops/ops.h"
#include "autograd/testing/status_matchers.h"
#include "trainer/compiler/programs.h"
#include "trainer/engine/engine.h"
#include "trainer/io/json.h"
#include "trainer/machine/known.h"

namespace weft::trainer {
namespace {

using ::testing::IsSupersetOf;

constexpr int64_t kRows = 8;
constexpr int64_t kWidth = 288;  // Large enough for each weight to travel alone.

class Layers : public ::testing::Test {
 protected:
  // Declared as 1, 2, 3 but run as 3, 1, 2.
  Layers() {
    std::vector<Tensor> weights;
    for (const char* name : {"w1", "w2", "w3"})
      weights.push_back(b_.Parameter(name, F32({kWidth, kWidth})));
    Tensor x = b_.Input("x", F32({kRows, kWidth}));
    for (const int layer : {2, 0, 1})
      x = Dropout(
          Tanh(MatMul(x, weights[layer]) + b_.Parameter(absl::StrCat("b", layer), F32({kWidth}))),
          0.1);
    // Only the gradient of this parameter sees `spike`, an element of it for each row.
    b_.Output("loss",
              Mean(x * x) + Sum(b_.Parameter("p", F32({kRows})) * b_.Input("spike", F32({kRows}))));
    for (size_t i = 0; i < x_.size(); ++i) x_[i] = std::sin(static_cast<float>(i));
  }

  static std::vector<EngineOptions> Layouts() {
    const TrainingSpec clipped = {.clip_norm = 0.01};
    const TrainingSpec free = {.skip_non_finite = false};
    const Mesh dp({{"dp", 2}});
    // Weight gradients are left over only if they take longer than the sends between the stages.
    Machine slow_cores = *FindMachine("cpu");
    slow_cores.ops.clear();
    slow_cores.compute.float32_flops_per_s = 1e8;
    return {{.training = clipped, .mesh = dp, .zero = 1},
            {.training = free, .mesh = dp},
            {.training = free, .mesh = dp, .microbatches = 2, .zero = 3},
            {.training = clipped,
             .mesh = dp,
             .zero = 2,
             .offload = {true, true, true},
             .memory_limit = 1 << 30},
            {.training = free,
             .mesh = Mesh({{"pp", 3}}),
             .microbatches = 8,
             .schedule = {"zb-h2"},
             .machine = slow_cores},
            {.training = clipped,
             .mesh = Mesh({{"pp", 2}, {"dp", 2}}),
             .microbatches = 2,
             .schedule = {"zb-v"},
             .zero = 1}};
  }

  std::unique_ptr<Engine> Start(EngineOptions options, Overlap overlap) {
    options.overlap = overlap;
    options.threads = 1;
    options.link = {.bytes_per_s = 5e8, .jitter = absl::Microseconds(300)};
    return Engine::Create(b_, options).value();
  }

  StepResult Step(Engine& engine) {
    return engine
        .Step({{"x", x_}, {"spike", spike_}}, 0.01 / static_cast<double>(engine.steps() + 1))
        .value();
  }

  static std::vector<float> State(Engine& engine) {
    std::vector<float> all;
    for (const char* name : {"w1", "w2", "w3", "b0", "p", "w1.adam_mean", "w3.adam_variance"}) {
      const std::vector<float> values = engine.Read(name).value().floats;
      all.insert(all.end(), values.begin(), values.end());
    }
    return all;
  }

  Graph graph_;
  Builder b_{&graph_};
  std::vector<float> x_ = std::vector<float>(kRows * kWidth);
  std::vector<float> spike_ = std::vector<float>(kRows, 0.001);
};

TEST_F(Layers, AllModesGiveTheSameBits) {
  for (const EngineOptions& layout : Layouts()) {
    EngineOptions slow = layout;
    slow.link.bytes_per_s = 5e8;
    EXPECT_TRUE(CompilePrograms(graph_, slow, 1 << 30)->moved.has_value())
        << layout.mesh->ToString();
    // Reading flushes, so these are also runs of 1, 2 and 6 steps, one after another.
    for (const std::set<int>& reads : {std::set{6}, {1, 3, 9}, {2}}) {
      const auto history = [&](Overlap overlap) {
        const auto engine = Start(layout, overlap);
        std::vector<std::vector<float>> seen;
        for (int step = 1; step <= *reads.rbegin(); ++step) {
          const StepResult result = Step(*engine);
          seen.push_back(
              {static_cast<float>(result.loss), static_cast<float>(result.previous_grad_norm)});
          if (reads.contains(step)) seen.push_back(State(*engine));
        }
        return seen;
      };
      const auto plain = history(Overlap::kNone);
      EXPECT_TRUE(history(Overlap::kStep) == plain) << layout.mesh->ToString();
      EXPECT_TRUE(history(Overlap::kFull) == plain) << layout.mesh->ToString();
    }
  }
}

TEST_F(Layers, StateThatIsSavedWhileAnUpdateIsPendingResumesTheSameRun) {
  const EngineOptions layout = Layouts()[0];
  const auto unbroken = Start(layout, Overlap::kNone);
  const auto saved = Start(layout, Overlap::kFull);
  const auto resumed = Start(layout, Overlap::kFull);
  for (int step = 1; step <= 2; ++step) {
    Step(*unbroken);
    Step(*saved);
    // Only to count the steps, and to have an update of its own pending when it is written to.
    ASSERT_OK(resumed->Step({{"x", x_}, {"spike", spike_}}, 1));
  }
  for (const Value* input : graph_.inputs()) {
    if (!input->persistent()) continue;
    for (const std::string_view suffix : {std::string_view(), kMeanSuffix, kVarianceSuffix}) {
      const std::string name = absl::StrCat(input->name(), suffix);
      ASSERT_OK(resumed->Write(name, saved->Read(name)->floats));
    }
  }
  for (int step = 3; step <= 5; ++step) EXPECT_EQ(Step(*resumed).loss, Step(*unbroken).loss);
  EXPECT_TRUE(State(*resumed) == State(*unbroken));
}

TEST_F(Layers, OneInfiniteGradientElementMakesAllRanksSkipTheStep) {
  for (const EngineOptions& layout : Layouts()) {
    if (!layout.training->skip_non_finite) continue;
    const auto engine = Start(layout, Overlap::kFull);
    const auto stopped = Start(layout, Overlap::kNone);
    for (int step = 1; step <= 2; ++step)
      EXPECT_FALSE(Step(*engine).skipped || Step(*stopped).skipped);
    spike_.back() = std::numeric_limits<float>::infinity();
    EXPECT_TRUE(Step(*engine).skipped);
    spike_.back() = 0.001;
    EXPECT_TRUE(State(*engine) == State(*stopped));
    EXPECT_FALSE(Step(*engine).skipped);
    EXPECT_TRUE(std::isfinite(State(*engine).front()));
    EXPECT_FALSE(State(*engine) == State(*stopped));
  }
}

TEST_F(Layers, ATraceHasEveryRankAndStreamAndPhase) {
  const auto engine = Start(Layouts()[0], Overlap::kFull);
  ASSERT_OK(engine->SetTracing(true));
  for (int step = 1; step <= 2; ++step) Step(*engine);
  ASSERT_OK(engine->Flush());
  ASSERT_OK_AND_ASSIGN(const Json trace, ParseJson(engine->Trace().value()));
  std::set<std::string> spans;
  std::map<std::pair<int64_t, int64_t>, int64_t> busy_until;
  for (const Json& event : *trace.Find("traceEvents")->array()) {
    if (*event.Find("ph")->string() != "X") continue;
    const auto number = [&](const char* key) { return *event.Find(key)->integer(); };
    spans.insert(
        absl::StrCat(number("pid"), " ", number("tid"), " ", *event.Find("name")->string()));
    int64_t& until = busy_until[{number("pid"), number("tid")}];
    EXPECT_GE(number("ts"), until);
    until = number("ts") + number("dur");
  }
  EXPECT_THAT(spans, IsSupersetOf({"0 0 setup", "1 0 main", "1 0 cleanup", "1 1 backward",
                                   "0 2 adamw", "1 3 all_gather", "0 3 reduce_scatter"}));
}

}  // namespace
}  // namespace weft::trainer
