#include <algorithm>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "autograd/analysis/liveness.h"
#include "autograd/base/status.h"
#include "pipeline/body.h"
#include "pipeline/pipeline.h"
#include "pipeline/schedule/in_flight.h"
#include "pipeline/schedule/named.h"
#include "pipeline/schedule/pairs.h"
#include "pipeline/unroll.h"

namespace weft {
namespace {

// The time (in seconds) and the activation memory (in bytes) of each stage, for one microbatch.
PipelineCosts CostsOf(const Graph& graph, const pipeline::Body& body, size_t stages,
                      const CostModel& model) {
  PipelineCosts costs = {std::vector(stages, StageCost{0, 0, 0, 0, 0})};
  const autograd::Liveness liveness(graph);
  absl::flat_hash_set<std::pair<const Value*, int>> saved;
  absl::flat_hash_set<std::pair<const Value*, int>> deferred;
  for (const Node& node : graph.nodes()) {
    if (!body.Contains(node) || body.IsAbsorbedAdd(node)) continue;
    const auto [stage, part] = std::pair(*node.origin().stage, node.origin().part);
    StageCost& cost = costs.stages[stage];
    double& backward_half = part == StepPart::kWeights ? cost.w : cost.i;
    (part == StepPart::kForward ? cost.f : backward_half) += model.Seconds(node);
    for (const Value* operand : node.operands()) {
      const Value* owner = liveness.Owner(operand);
      if (!body.Contains(owner)) continue;
      const Origin& made = owner->producer()->origin();
      const int64_t bytes = owner->LargestShardBytes();
      if (made.stage != stage) costs.comm = std::max(costs.comm, model.SendSeconds(bytes));
      if (made.part == part) continue;
      if (made.part == StepPart::kForward && saved.emplace(owner, stage).second)
        cost.memory += static_cast<double>(bytes);
      if (part == StepPart::kWeights && deferred.emplace(owner, stage).second)
        cost.w_memory += static_cast<double>(bytes);
    }
  }
  return costs;
}

absl::StatusOr<Schedule> ScheduleFor(const ScheduleChoice& choice, int ranks, int microbatches,
                                     PipelineCosts costs) {
  // The gradients that I leaves for W can be larger than the activations that it frees.
  for (StageCost& cost : costs.stages) cost.memory = std::max({cost.memory, cost.w_memory, 1.0});
  if (const auto* own = std::get_if<Schedule>(&choice.schedule)) {
    if (own->microbatches() == microbatches) return *own;
    return InvalidArgument("the schedule has ", own->microbatches(),
                           " microbatches, but the step has ", microbatches);
  }
  const double largest = std::ranges::max(costs.stages, {}, &StageCost::memory).memory;
  return MakeSchedule(std::get<std::string>(choice.schedule),
                      {.ranks = ranks,
                       .microbatches = microbatches,
                       .chunks = choice.chunks,
                       .costs = costs,
                       .memory_limit = choice.forwards_held.value_or(2.0 * ranks) * largest});
}

// Pairs delay the results of F, which pays only if they have exchanges between experts to hide.
bool RunsInPairs(const ScheduleChoice& choice, const Graph& graph) {
  const auto* name = std::get_if<std::string>(&choice.schedule);
  return name != nullptr && *name == "dualpipe-v" &&
         std::ranges::any_of(graph.nodes(),
                             [](const Node& node) { return node.op().communication.sparse; });
}

std::vector<pipeline::Turn> SingleTurns(const Simulation& simulation) {
  std::vector<pipeline::Turn> turns;
  turns.reserve(simulation.order.size());
  for (const Action& action : simulation.order) turns.push_back({action});
  return turns;
}

}  // namespace

absl::StatusOr<std::vector<int>> PlacementOf(const ScheduleChoice& choice, int ranks) {
  const auto* own = std::get_if<Schedule>(&choice.schedule);
  if (own == nullptr)
    return PlacementOf(std::get<std::string>(choice.schedule), ranks, choice.chunks);
  WEFT_RETURN_IF_ERROR(ValidateSchedule(*own));
  if (own->ranks() != ranks)
    return InvalidArgument("the schedule has rows for ", own->ranks(), " ranks, but pp is ", ranks);
  if (choice.chunks && *choice.chunks * ranks != own->stages()) {
    return InvalidArgument("the schedule has ", own->stages(), " stages, not ", *choice.chunks,
                           " chunks on each of ", ranks, " ranks");
  }
  return own->Placement();
}

absl::StatusOr<std::vector<int64_t>> BytesHeldBySchedule(const Graph& graph,
                                                         const ScheduleChoice& choice, int ranks,
                                                         const CostModel& costs) {
  WEFT_ASSIGN_OR_RETURN(const std::vector<int> placement, PlacementOf(choice, ranks));
  const pipeline::Body body(graph);
  const PipelineCosts stage_costs = CostsOf(graph, body, placement.size(), costs);
  WEFT_ASSIGN_OR_RETURN(const Schedule schedule,
                        ScheduleFor(choice, ranks, body.microbatches(), stage_costs));
  const std::vector<double> activations = pipeline::PeakMemoryByRank(schedule, stage_costs.stages);
  std::vector<int64_t> bytes(activations.begin(), activations.end());
  absl::flat_hash_set<std::pair<const Node*, int>> totals;
  for (const Node& node : graph.nodes()) {
    const int rank = placement[node.origin().stage.value_or(0)];
    for (const Value* result : node.results()) {
      for (const Node* merge : body.MergesOf(result)) {
        if (totals.emplace(merge, rank).second) bytes[rank] += result->LargestShardBytes();
      }
    }
  }
  return bytes;
}

Pass SchedulePass(ScheduleChoice choice, int ranks, const CostModel& costs,
                  Simulation* simulation) {
  auto run = [choice = std::move(choice), ranks, &costs,
              simulation](Graph& graph) -> absl::StatusOr<bool> {
    WEFT_ASSIGN_OR_RETURN(std::vector<int> placement, PlacementOf(choice, ranks));
    for (const Node& node : graph.nodes()) {
      if (node.origin().stage < 0 || node.origin().stage >= std::ssize(placement))
        return InvalidArgument(node.Describe(),
                               " is in no stage of the schedule; run split-backward first");
    }
    const pipeline::Body body(graph);
    const PipelineCosts stage_costs = CostsOf(graph, body, placement.size(), costs);
    WEFT_ASSIGN_OR_RETURN(const Schedule schedule,
                          ScheduleFor(choice, ranks, body.microbatches(), stage_costs));
    Simulation predicted = Simulate(schedule, stage_costs);
    // Actions are sorted by their predicted ends. A send then comes before the action that its
    // receiver is busy with at that time, so the receive is posted early enough to overlap it.
    const pipeline::ActionOrder order = {RunsInPairs(choice, graph)
                                             ? pipeline::PairedTurns(schedule, stage_costs)
                                             : SingleTurns(predicted),
                                         std::move(placement)};
    if (simulation != nullptr) *simulation = std::move(predicted);
    WEFT_RETURN_IF_ERROR(pipeline::Unroll(graph, &order));
    return true;
  };
  return {"schedule", std::move(run), {"split-backward"}};
}

}  // namespace weft
