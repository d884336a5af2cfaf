#include "trainer/planner/prediction.h"

#include <algorithm>
#include <utility>

#include "autograd/analysis/slices.h"
#include "autograd/base/status.h"

namespace weft {
namespace {

Outlook OutlookOf(const Prediction& prediction, int64_t limit) {
  const std::vector<double>& amounts = prediction.programs.choices.recompute;
  Outlook outlook = {.host_s = prediction.costs.machine().step_s,
                     .peak_bytes = LargestPlan(prediction.plans).memory.total(),
                     .limit_bytes = limit,
                     .recomputes = std::ranges::any_of(amounts, [](double x) { return x > 0; })};
  const auto ranks = static_cast<double>(prediction.step.ranks.size());
  for (const SimulatedRank& rank : prediction.step.ranks) {
    outlook.compute_s += rank.compute_s / ranks;
    outlook.exposed_s += rank.exposed_s / ranks;
    outlook.idle_s += rank.idle_s / ranks;
  }
  return outlook;
}

}  // namespace

void AimAt(const Machine& machine, EngineOptions& options) {
  options.machine = machine;
  options.device = machine.gpu ? DeviceKind::kCuda : DeviceKind::kCpu;
  const int64_t on_host = CostsOf(options, *options.mesh).ranks_per_host();
  if (options.threads == 0)
    options.threads = static_cast<int>(std::max<int64_t>(machine.cores / on_host, 1));
}

absl::StatusOr<std::unique_ptr<Prediction>> Predict(const RunConfig& config,
                                                    const std::shared_ptr<const TrainingTask>& task,
                                                    const Machine& machine) {
  WEFT_ASSIGN_OR_RETURN(std::unique_ptr<Job> job, PrepareJob(config, task, 0));
  EngineOptions& options = job->options;
  AimAt(machine, options);
  const Mesh& mesh = *options.mesh;
  const int64_t limit = MemoryLimit(options, mesh);
  WEFT_ASSIGN_OR_RETURN(Programs programs, CompilePrograms(*job->model.graph, options, limit));
  WEFT_ASSIGN_OR_RETURN(std::vector<Plan> plans, PlanRanks(programs, options));
  auto prediction = std::make_unique<Prediction>(config, std::move(job), CostsOf(options, mesh),
                                                 std::move(programs), std::move(plans));

  std::vector<const Plan*> firsts;
  for (const Plan& plan : prediction->plans) {
    if (plan.rank % FirstRankOf(mesh, 1) == 0) {
      firsts.push_back(&plan);
      prediction->stage_plans.push_back(&plan);
    }
    const Plan*& largest = prediction->stage_plans.back();
    if (plan.memory.total() > largest->memory.total()) largest = &plan;
  }
  WEFT_ASSIGN_OR_RETURN(prediction->step,
                        SimulateStep(firsts, Programs::NumberOf(Phase::kMain), prediction->costs));
  prediction->outlook = OutlookOf(*prediction, limit);
  return prediction;
}

}  // namespace weft
