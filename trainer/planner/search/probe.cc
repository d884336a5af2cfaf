#include "trainer/planner/search/probe.h"

#include <algorithm>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "autograd/analysis/liveness.h"
#include "autograd/base/status.h"
#include "trainer/compiler/programs.h"
#include "trainer/models/job.h"
#include "trainer/planner/memory_kinds.h"

namespace weft::trainer {
namespace {

Footprint FootprintOf(const Graph& step, const CostModel& costs) {
  const std::vector<MemoryKind> kinds = KindsOfValues(step);
  const autograd::Liveness liveness(step);
  absl::flat_hash_set<const Value*> saved;
  absl::flat_hash_set<const Value*> deferred;
  Footprint footprint;
  for (const Value* input : step.inputs()) {
    const auto bytes = static_cast<double>(input->LargestShardBytes());
    if (kinds[input->id()] == MemoryKind::kOptimizer) footprint.state_bytes += bytes;
    if (input->kind() != ValueKind::kParameter) continue;
    footprint.parameter_bytes += bytes;
    ++footprint.parameters;
  }
  for (const Node& node : step.nodes()) {
    const MemoryKind kind = kinds[node.result()->id()];
    // The sums of gradients depend on dp and zero, and are estimated with them.
    if (node.op().collective && kind == MemoryKind::kGradients) continue;
    if (node.origin().part == StepPart::kUpdate || kind == MemoryKind::kBuffers) {
      footprint.update_s += costs.Seconds(node);
      continue;
    }
    (node.op().collective ? footprint.exposed_s : footprint.compute_s) += costs.Seconds(node);
    footprint.working_bytes =
        std::max(footprint.working_bytes, static_cast<double>(BytesAccessed(node)));
    if (node.origin().part == StepPart::kForward) continue;
    for (const Value* operand : node.operands()) {
      const Value& owner = *liveness.Owner(operand);
      if (kinds[owner.id()] != MemoryKind::kActivations) continue;
      const auto bytes = static_cast<double>(owner.LargestShardBytes());
      if (kind == MemoryKind::kGradients && deferred.insert(&owner).second)
        footprint.deferred_bytes += bytes;
      if (owner.producer()->origin().part == StepPart::kForward && saved.insert(&owner).second)
        footprint.saved_bytes += bytes;
    }
  }
  return footprint;
}

}  // namespace

Footprint Footprint::Plus(const Footprint& other, double times) const {
  Footprint sum = *this;
  for (const auto member :
       {&Footprint::compute_s, &Footprint::exposed_s, &Footprint::saved_bytes,
        &Footprint::deferred_bytes, &Footprint::working_bytes, &Footprint::update_s,
        &Footprint::parameter_bytes, &Footprint::parameters, &Footprint::state_bytes}) {
    sum.*member += times * other.*member;
  }
  return sum;
}

absl::StatusOr<Probe> Probe::Take(RunConfig config, const TrainingTask& task,
                                  std::span<const LayerKind> kinds, EngineOptions options,
                                  ModelLayout layout, double recompute) {
  config.model.freeze.clear();  // Its globs are for the whole model's layers.
  layout.dp = 1;
  const MachineCosts costs = CostsOf(options, *options.mesh);
  options.overlap = Overlap::kNone;
  options.mesh.reset();

  const auto measure = [&](const std::vector<int64_t>& layers) -> absl::StatusOr<Line> {
    Line line;
    for (const int rows : {2, 4}) {
      WEFT_ASSIGN_OR_RETURN(const Model built, task.Build(rows, layout, layers));
      WEFT_ASSIGN_OR_RETURN(options.training, TrainingOf(config, built));
      WEFT_ASSIGN_OR_RETURN(StagedModel staged, StageModel(*built.graph, options));
      WEFT_RETURN_IF_ERROR(AddTrainingStep(*staged.graph, *options.training));
      if (recompute > 0) staged.options.recompute = {recompute};
      WEFT_RETURN_IF_ERROR(RunPasses(LoweringPasses(staged.options), *staged.graph).status());
      (rows == 2 ? line.two_rows : line.four_rows) = FootprintOf(*staged.graph, costs);
    }
    return line;
  };
  Probe probe;
  WEFT_ASSIGN_OR_RETURN(probe.one_layer_, measure({kinds[0].example}));
  for (const LayerKind& kind : kinds) {
    WEFT_ASSIGN_OR_RETURN(const Line line, measure({kinds[0].example, kind.example}));
    probe.kinds_.push_back({kind.count, line});
  }
  return probe;
}

Footprint Probe::WholeModel(int64_t rows) const {
  Footprint sum = Ends(rows);
  for (const Kind& kind : kinds_)
    sum = sum.Plus(Layer(kind, rows), static_cast<double>(kind.count));
  return sum;
}

Footprint Probe::Line::At(int64_t rows) const {
  return two_rows.Plus(four_rows.Plus(two_rows, -1), static_cast<double>(rows - 2) / 2);
}

}  // namespace weft::trainer
