// Short runs on the devices, against one rank on the CPU in float32.
#include <algorithm>
#include <cmath>
#include <memory>
#include <span>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "autograd/base/status.h"
#include "trainer/cli/selftest/parts.h"
#include "trainer/engine/engine.h"
#include "trainer/planner/calibrate/trial.h"

namespace weft::trainer::selftest {
namespace {

struct Variant {
  std::string name;
  EngineOptions options;
  ModelLayout layout;
  int64_t pp = 1;
};

std::vector<Variant> VariantsFor(const Testbed& testbed) {
  constexpr Precision kWide = Precision::kFloat32;
  constexpr Precision kNarrow = Precision::kBFloat16;
  std::vector<Variant> variants = {
      {"bfloat16", {.precision = kNarrow}},
      {"float32, recomputed", {.recompute = Recompute::kFull, .precision = kWide}},
      {"float32, offloaded", {.offload = {true, true, true}, .precision = kWide}}};
  if (testbed.ranks == 1) return variants;
  variants.push_back({"float32, dp 2, zero 3", {.zero = 3, .precision = kWide}, {.dp = 2}});
  variants.push_back({"float32, pp 2, zb-v",
                      {.microbatches = 2, .schedule = {"zb-v"}, .precision = kWide},
                      {},
                      2});
  variants.push_back({"bfloat16, tp 2", {.precision = kNarrow}, {.tp = 2}});
  variants.push_back({"bfloat16, cp 2", {.precision = kNarrow}, {.cp = 2}});
  return variants;
}

using Steps = std::vector<StepResult>;

absl::StatusOr<Steps> Train(const Workload& workload, Variant variant, DeviceKind device,
                            int count) {
  variant.options.device = device;
  WEFT_ASSIGN_OR_RETURN(Trial trial,
                        Trial::Create(workload, variant.options, variant.layout, variant.pp));
  Steps steps(count);
  for (StepResult& step : steps) {
    WEFT_ASSIGN_OR_RETURN(step, trial.Step());
  }
  return steps;
}

void AddChecks(const Testbed& testbed, std::string_view model, const Workload& workload,
               const std::vector<Variant>& variants, std::vector<Check>& checks) {
  const int count = testbed.quick ? 2 : 5;
  // The first variant that runs in a child process fills this for the others.
  const auto expected = std::make_shared<Steps>();
  for (const Variant& variant : variants) {
    const auto run = [=]() -> absl::StatusOr<Finding> {
      if (expected->empty()) {
        WEFT_ASSIGN_OR_RETURN(*expected, Train(workload, {}, DeviceKind::kCpu, count));
      }
      WEFT_ASSIGN_OR_RETURN(const Steps actual, Train(workload, variant, testbed.device, count));
      WEFT_ASSIGN_OR_RETURN(
          const double error,
          CompareSteps(*expected, actual, variant.options.precision == Precision::kBFloat16));
      return Finding{absl::StrFormat("within %.0e of one CPU rank", error), {{"error", error}}};
    };
    checks.push_back(SingleCheck(absl::StrCat("training ", model, " in ", variant.name), run));
  }
}

}  // namespace

absl::StatusOr<double> CompareSteps(std::span<const StepResult> expected,
                                    std::span<const StepResult> actual, bool bfloat16) {
  const double tolerance = bfloat16 ? 0.02 : 1e-4;
  double largest = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    for (const auto& [name, figure] : {std::pair("loss", &StepResult::loss),
                                       std::pair("gradient norm", &StepResult::grad_norm)}) {
      const double error = std::abs(actual[i].*figure / expected[i].*figure - 1);
      if (std::isnan(error) || error > tolerance) {
        return absl::InternalError(absl::StrCat("at step ", i + 1, " the ", name, " is ",
                                                actual[i].*figure, ", not ", expected[i].*figure));
      }
      largest = std::max(largest, error);
    }
  }
  return largest;
}

std::vector<Check> TrainingChecks(const Testbed& testbed) {
  // Heads of 64 lanes and more than one of cuDNN's tiles, as in a real run.
  const int64_t width = testbed.quick ? 32 : 256;
  const int64_t seq_len = testbed.quick ? 8 : 256;
  const int64_t vocabulary = testbed.quick ? 51 : 1001;
  Workload gpt2 = Gpt2(vocabulary, width, 2, 4, 4, seq_len);
  Workload llama = Llama(vocabulary, width, 4, seq_len);
  std::vector<Check> checks;
  AddChecks(testbed, "GPT-2", gpt2, VariantsFor(testbed), checks);
  AddChecks(testbed, "Llama", llama, VariantsFor(testbed), checks);

  gpt2.attention_dropout = gpt2.residual_dropout = 0.1;
  llama.packed = true;
  const EngineOptions narrow = {.precision = Precision::kBFloat16};
  AddChecks(testbed, "GPT-2", gpt2, {{"bfloat16, with dropout", narrow}}, checks);
  AddChecks(testbed, "Llama", llama, {{"bfloat16, packed", narrow}}, checks);

  std::vector<Variant> sparse = {{"bfloat16", narrow}};
  if (testbed.ranks > 1)
    sparse.push_back({"float32, ep 2", {.precision = Precision::kFloat32}, {.dp = 2, .ep = 2}});
  AddChecks(testbed, "Mixtral", Mixtral(vocabulary, width, 4, seq_len), sparse, checks);
  return checks;
}

}  // namespace weft::trainer::selftest
