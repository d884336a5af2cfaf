#include "trainer/planner/search/probe.h"

#include <algorithm>
#include <array>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "autograd/analysis/liveness.h"
#include "autograd/base/status.h"
#include "autograd/ops/experts.h"
#include "trainer/compiler/programs.h"
#include "trainer/models/job.h"
#include "trainer/models/shard_table.h"
#include "trainer/planner/memory_kinds.h"
#include "trainer/planner/search/fewer_layers.h"

namespace weft::trainer {
namespace {

// Adds what an `experts` node, or the gradient of its tokens, does with them.
void AddRouting(const Node& node, Footprint& footprint) {
  using Of = autograd::ExpertOperands;
  const bool backward = autograd::IsExpertsInputGrad(node);
  if (!backward && !autograd::IsExperts(node)) return;
  const auto bytes_of = [&](int operand) {
    return static_cast<double>(node.operand(operand)->LargestShardBytes());
  };
  footprint.routed_bytes += 2 * bytes_of(Of::kTokens);
  footprint.routed_tensors += 2;
  if (!backward || autograd::CacheRows(node) == 0 ||
      node.operand(Of::kFirstCache)->producer()->origin().part != StepPart::kForward) {
    return;
  }
  footprint.saved_token_bytes += bytes_of(Of::kTokens);
  footprint.saved_cache_bytes += 2 * bytes_of(Of::kFirstCache);
}

Footprint FootprintOf(const Graph& step, const Model& model, const CostModel& costs) {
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
    const auto info = model.weights.find(input->name());
    if (info == model.weights.end() || !info->second.stacks_experts) continue;
    footprint.expert_bytes += bytes;
    ++footprint.expert_parameters;
  }
  for (const Node& node : step.nodes()) {
    AddRouting(node, footprint);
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

absl::StatusOr<Footprint> CompileAndMeasure(RunConfig config, const Model& model,
                                            EngineOptions options, double recompute) {
  config.model.freeze.clear();  // The estimate allows for frozen weights itself.
  const MachineCosts costs = CostsOf(options, *options.mesh);
  options.overlap = Overlap::kNone;
  options.mesh.reset();
  WEFT_ASSIGN_OR_RETURN(options.training, TrainingOf(config, model));
  WEFT_ASSIGN_OR_RETURN(StagedModel staged, StageModel(*model.graph, options));
  WEFT_RETURN_IF_ERROR(AddTrainingStep(*staged.graph, *options.training));
  if (recompute > 0) staged.options.recompute = {recompute};
  WEFT_RETURN_IF_ERROR(RunPasses(LoweringPasses(staged.options), *staged.graph).status());
  return FootprintOf(*staged.graph, model, costs);
}

// Two small shares into which the batch divides evenly. They are the same only for a batch of 1.
std::array<int64_t, 2> EvenSharesOf(int64_t batch) {
  std::array<int64_t, 2> rows = {1, 1};
  for (int64_t share = 2; share <= batch && rows[0] == 1; ++share) {
    if (batch % share == 0) rows = {rows[1], share};
  }
  return rows;
}

}  // namespace

Footprint Footprint::Plus(const Footprint& other, double times) const {
  Footprint sum = *this;
  for (const auto member :
       {&Footprint::compute_s, &Footprint::exposed_s, &Footprint::saved_bytes,
        &Footprint::deferred_bytes, &Footprint::working_bytes, &Footprint::update_s,
        &Footprint::parameter_bytes, &Footprint::parameters, &Footprint::state_bytes,
        &Footprint::expert_bytes, &Footprint::expert_parameters, &Footprint::routed_bytes,
        &Footprint::routed_tensors, &Footprint::saved_token_bytes, &Footprint::saved_cache_bytes}) {
    sum.*member += times * other.*member;
  }
  return sum;
}

absl::StatusOr<Probe> Probe::Take(const RunConfig& config, const TrainingTask& task,
                                  std::span<const LayerKind> kinds, const EngineOptions& options,
                                  ModelLayout layout, double recompute) {
  layout.dp = 1;
  const auto measure = [&](const std::vector<int64_t>& layers) -> absl::StatusOr<Line> {
    Line line;
    for (const int rows : {2, 4}) {
      WEFT_ASSIGN_OR_RETURN(const Model built, task.Build(rows, layout, layers));
      WEFT_ASSIGN_OR_RETURN(const Footprint footprint,
                            CompileAndMeasure(config, built, options, recompute));
      (rows == 2 ? line.two_rows : line.four_rows) = footprint;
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

absl::StatusOr<Probe> Probe::TakeOfProgram(const RunConfig& config, const TrainingTask& task,
                                           EngineOptions options, ModelLayout layout,
                                           double recompute) {
  const TaskShape shape = task.shape();
  RunConfig::Parallel parallel = config.parallel;
  parallel.sequence_parallel = layout.sequence_parallel;
  const std::array<int64_t, 2> rows = EvenSharesOf(config.train.batch);
  const auto measure = [&](int64_t layers) -> absl::StatusOr<Line> {
    std::array<Footprint, 2> measured;
    for (size_t i = 0; i < rows.size(); ++i) {
      layout.dp = config.train.batch / rows[i];
      WEFT_ASSIGN_OR_RETURN(Model built, task.Build(config.train.batch, layout, std::nullopt));
      WEFT_ASSIGN_OR_RETURN(options.tensor_parallel, TensorParallelOf(parallel, shape, built));
      if (layers < shape.layers) built.graph = WithFewerLayers(*built.graph, shape.layers, layers);
      std::erase_if(options.tensor_parallel.splits, [&](const auto& named) {
        return built.graph->FindInput(named.first) == nullptr;
      });
      WEFT_ASSIGN_OR_RETURN(measured[i], CompileAndMeasure(config, built, options, recompute));
    }
    const auto at = [&](int64_t wanted) {
      const double along = static_cast<double>(wanted - rows[0]) /
                           static_cast<double>(std::max<int64_t>(rows[1] - rows[0], 1));
      return measured[0].Plus(measured[1].Plus(measured[0], -1), along);
    };
    return Line{at(2), at(4)};
  };
  Probe probe;
  WEFT_ASSIGN_OR_RETURN(const Model whole, task.Build(config.train.batch, {}, std::nullopt));
  if (HasLayersAlike(*whole.graph, shape.layers)) {
    WEFT_ASSIGN_OR_RETURN(probe.one_layer_, measure(1));
    WEFT_ASSIGN_OR_RETURN(const Line two_layers, measure(2));
    probe.kinds_ = {{shape.layers, two_layers}};
    return probe;
  }
  // The ends cannot be told from the layers, so the layers share all but the largest op.
  WEFT_ASSIGN_OR_RETURN(const Line all, measure(shape.layers));
  const auto share = [&](const Footprint& of, double layers) {
    Footprint part = Footprint().Plus(of, layers / static_cast<double>(shape.layers));
    part.working_bytes = of.working_bytes;
    return part;
  };
  probe.one_layer_ = {share(all.two_rows, 1), share(all.four_rows, 1)};
  probe.kinds_ = {{shape.layers, {share(all.two_rows, 2), share(all.four_rows, 2)}}};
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
