#include "trainer/planner/recomputed.h"

#include <algorithm>
#include <iterator>
#include <memory>
#include <vector>

#include "absl/strings/str_cat.h"
#include "autograd/base/status.h"
#include "trainer/planner/units.h"

namespace weft::trainer {
namespace {

double ComputeSeconds(const Graph& graph, StepPart part, const CostModel& costs) {
  double seconds = 0;
  for (const Node& node : graph.nodes()) {
    if (node.origin().part == part && !node.op().collective) seconds += costs.Seconds(node);
  }
  return seconds;
}

// A replica's rows, in units of its largest microbatch.
double FullMicrobatches(const Prediction& prediction) {
  const RunConfig& config = prediction.config;
  const int64_t rows = CeilDiv(config.train.batch, config.parallel.dp.value_or(1));
  const int64_t largest = CeilDiv(rows, prediction.programs.choices.settings.microbatches);
  return static_cast<double>(rows) / static_cast<double>(largest);
}

}  // namespace

// In the finished step, a recomputed op cannot be told from the gradients that it is fused with. So
// this compiles one microbatch again, with the pass and without, and compares their backward parts.
absl::StatusOr<Recomputed> Recomputed::Of(const Prediction& prediction) {
  if (!prediction.outlook.recomputes) return Recomputed();
  const Job& job = *prediction.job;
  const CompileOptions& choices = prediction.programs.choices;
  WEFT_ASSIGN_OR_RETURN(const StagedModel staged, StageModel(*job.model.graph, job.options));
  Graph& with = *staged.graph;
  WEFT_RETURN_IF_ERROR(AddTrainingStep(with, *job.options.training));
  std::vector<Pass> passes = LayoutPasses(choices);
  std::ranges::move(BodyPasses(choices), std::back_inserter(passes));
  const auto recompute = std::ranges::find(passes, "recompute", &Pass::name);
  WEFT_RETURN_IF_ERROR(
      RunPasses(absl::MakeSpan(passes).first(recompute - passes.begin()), with).status());
  const std::unique_ptr<Graph> without = with.Clone();
  WEFT_RETURN_IF_ERROR(recompute->run(with).status());
  // Until this pass balances a split sequence, its last rank has too much of the attention.
  const auto ring = std::ranges::find(passes, "ring-attention", &Pass::name);
  for (Graph* graph : {&with, without.get()}) WEFT_RETURN_IF_ERROR(ring->run(*graph).status());

  const CostModel& costs = prediction.costs;
  const double added_s = std::max(ComputeSeconds(with, StepPart::kBackward, costs) -
                                      ComputeSeconds(*without, StepPart::kBackward, costs),
                                  0.0);
  return Recomputed{.share_of_forward = added_s / ComputeSeconds(with, StepPart::kForward, costs),
                    .seconds = added_s * FullMicrobatches(prediction) / choices.pipeline_ranks()};
}

std::string Recomputed::ToString() const {
  if (seconds == 0) return "Nothing is recomputed.";
  return absl::StrCat("Backward recomputes ", Percent(share_of_forward),
                      " of the forward pass, which takes about ", Duration(seconds), " a step.");
}

Json Recomputed::ToJson() const {
  return Json::Object{{"share_of_forward", share_of_forward}, {"ms", 1e3 * seconds}};
}

}  // namespace weft::trainer
