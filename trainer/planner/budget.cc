#include "trainer/planner/budget.h"

#include "absl/strings/str_cat.h"
#include "autograd/analysis/roles.h"
#include "trainer/compiler/frozen_weights.h"
#include "trainer/planner/units.h"

namespace weft::trainer {
namespace {

// Each parameter and state once, however many ranks hold it.
int64_t CheckpointBytes(const Prediction& prediction) {
  const Job& job = *prediction.job;
  // A LoRA run does not save base weights that it can read from model.path again. A plan opens no
  // weights, so it assumes that they are there.
  const bool leaves_out_base = job.lora && !job.task->shape().is_program &&
                               prediction.config.model.init != RunConfig::Model::Init::kRandom;
  int64_t bytes = 0;
  for (const Value* input : prediction.programs.step->inputs()) {
    if (!input->persistent() || MasterOf(*input) != nullptr) continue;
    const bool frozen = IsFrozen(job.options, *input);
    if (frozen && leaves_out_base) continue;
    // A frozen weight that the run rounds to save memory is still saved in float32.
    const bool exact = !frozen || !job.options.frozen_storage ||
                       job.options.frozen_storage(*input) != FrozenStorage::kRoundable;
    bytes += NumElements(input->shape()) * SizeOf(exact ? input->dtype() : DType::kF32);
  }
  return bytes;
}

}  // namespace

RunBudget RunBudget::Of(const Prediction& prediction) {
  const RunConfig::Train& train = prediction.config.train;
  const TaskShape shape = prediction.job->task->shape();
  return {.ranks = prediction.main().mesh().size(),
          .gpus = prediction.costs.machine().gpu,
          .step_s = prediction.outlook.step_s(),
          .step_tokens = train.batch * shape.tokens,
          .unit = shape.has_tokens() ? "tokens" : "examples",
          .steps = train.epochs ? std::nullopt : std::optional(train.steps),
          .checkpoint_bytes = CheckpointBytes(prediction)};
}

double RunBudget::tokens() const {
  return static_cast<double>(steps.value_or(kStandInSteps)) * static_cast<double>(step_tokens);
}

double RunBudget::seconds() const {
  return static_cast<double>(steps.value_or(kStandInSteps)) * step_s;
}

double RunBudget::rank_hours() const { return static_cast<double>(ranks) * seconds() / 3600; }

std::vector<std::string> RunBudget::Sentences() const {
  std::vector<std::string> sentences = {
      absl::StrCat(steps ? "Its " : "Every ",
                   Count(static_cast<double>(steps.value_or(kStandInSteps))), " steps, or ",
                   Count(tokens()), " ", unit, ", take ", Duration(seconds()),
                   gpus ? absl::StrCat(": ", Amount(rank_hours()), " GPU-hours.") : "."),
      "That leaves out start-up, validation, saving and restarts.",
      absl::StrCat("A checkpoint takes ", BytesToString(checkpoint_bytes), ".")};
  if (!steps) {
    sentences.insert(sentences.begin(),
                     "train.epochs depends on the data: `weft data` counts the steps, for "
                     "--train.steps=N.");
  }
  return sentences;
}

Json RunBudget::ToJson() const {
  return Json::Object{{"steps", steps ? Json(*steps) : Json()},
                      {"tokens", steps ? Json(tokens()) : Json()},
                      {"seconds", steps ? Json(seconds()) : Json()},
                      {"gpu_hours", steps && gpus ? Json(rank_hours()) : Json()},
                      {"checkpoint_bytes", checkpoint_bytes}};
}

}  // namespace weft::trainer
