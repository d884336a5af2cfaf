#include "itergraph/move_tail.h"

#include <algorithm>
#include <vector>

#include "autograd/analysis/slices.h"
#include "autograd/analysis/timeline.h"
#include "autograd/base/status.h"
#include "autograd/ir/collectives.h"
#include "autograd/ir/verifier.h"
#include "itergraph/move_placement.h"
#include "itergraph/step_analysis.h"

namespace weft {
namespace {

using itergraph::StepAnalysis;
using Neighbours = void (*)(const Node&, absl::FunctionRef<void(Node*)>);

// Marks all that `nodes` reach through `neighbours`. A collective and its waits go together.
std::vector<bool> Closure(const StepAnalysis& analysis, std::vector<const Node*> nodes,
                          Neighbours neighbours) {
  std::vector<bool> reached(analysis.end());
  const auto add = [&](const Node* node) { nodes.push_back(node); };
  while (!nodes.empty()) {
    const Node* node = nodes.back();
    nodes.pop_back();
    if (reached[analysis.PositionOf(node)]) continue;
    reached[analysis.PositionOf(node)] = true;
    neighbours(*node, add);
    if (IsWait(*node)) add(AwaitedBy(*node));
    if (!node->op().collective) continue;
    for (const Value* result : node->results()) add(result->uses().front().user);
  }
  return reached;
}

// The nodes that compute an update's scalars from tensors, such as the scale that clips gradients.
std::vector<const Node*> GlobalScalars(const StepAnalysis& analysis) {
  std::vector<bool> from_tensors(analysis.end());
  const auto is_global = [&](const Value* value) {
    return value->rank() > 0 ||
           (value->producer() != nullptr && from_tensors[analysis.PositionOf(value->producer())]);
  };
  std::vector<const Node*> scalars;
  for (const Node* node : analysis.nodes()) {
    from_tensors[analysis.PositionOf(node)] = std::ranges::any_of(node->operands(), is_global);
    if (!node->op().update_form) continue;
    for (const Value* scalar : node->operands().first(node->op().update_form(*node).scalars)) {
      if (is_global(scalar)) scalars.push_back(scalar->producer());
    }
  }
  return scalars;
}

// The nodes whose results the caller needs before the next step runs.
std::vector<const Node*> OutputsThatCannotWait(const IterGraph& graph) {
  std::vector<const Node*> nodes;
  for (int i = 0; i < std::ssize(graph.main().outputs()); ++i) {
    const OutputRole& role = graph.main().output_role(i);
    const Node* producer = graph.main().outputs()[i]->producer();
    if (producer != nullptr && role.updates == nullptr && !graph.IsLate(role))
      nodes.push_back(producer);
  }
  return nodes;
}

// The work on gradients that is predicted to end after the first pipeline rank's backward.
std::vector<const Node*> TrailingNodes(const Graph& step, const StepAnalysis& analysis,
                                       const CostModel& costs, bool with_reductions) {
  const autograd::Timeline timeline(step, costs);
  double backward_ends = 0;
  for (const autograd::Timeline::Span& span : timeline.ranks()[0].spans) {
    const Node& node = *span.node;
    if (node.origin().part != StepPart::kUpdate && !analysis.InOptimizer(&node) &&
        !node.op().collective && !node.op().view) {
      backward_ends = span.end;
    }
  }
  std::vector<const Node*> trailing;
  for (const Node* node : analysis.nodes()) {
    if (timeline.SpanOf(*node).end <= backward_ends || IsWait(*node)) continue;
    const bool fills_bubble = autograd::PipelineRankOf(*node->result()) > 0 &&
                              (node->origin().part == StepPart::kWeights || node->op().update_form);
    if (fills_bubble || (with_reductions && analysis.IsGradientReduction(node)))
      trailing.push_back(node);
  }
  return trailing;
}

absl::StatusOr<bool> MoveTail(IterGraph& graph, const StepAnalysis& analysis,
                              const CostModel& costs, bool with_reductions) {
  std::vector<const Node*> needed = GlobalScalars(analysis);
  const bool waits_for_norm = !needed.empty();
  std::ranges::copy(OutputsThatCannotWait(graph), std::back_inserter(needed));
  const std::vector<bool> stays =
      Closure(analysis, std::move(needed), itergraph::ForEachPredecessor);
  const auto must_stay = [&](const Node* node) -> bool { return stays[analysis.PositionOf(node)]; };

  std::vector<const Node*> seeds;
  if (!waits_for_norm) seeds = TrailingNodes(graph.main(), analysis, costs, with_reductions);
  std::erase_if(seeds, must_stay);
  bool hides_something = !seeds.empty();
  for (const Node* node : analysis.nodes()) {
    if (!analysis.InOptimizer(node) || must_stay(node)) continue;
    seeds.push_back(node);
    if (node->op().collective && !IsPointToPoint(*node)) hides_something = true;
  }
  if (!hides_something) return false;
  const std::vector<bool> moved = Closure(analysis, std::move(seeds), itergraph::ForEachSuccessor);
  WEFT_RETURN_IF_ERROR(
      graph.MoveToNextIteration(itergraph::PlaceMovedNodes(graph.main(), analysis, moved, costs)));
  return true;
}

// The predicted time of a step after MoveTail, which this tries on a copy.
absl::StatusOr<double> SecondsAfterMove(const IterGraph& graph, const CostModel& costs,
                                        bool with_reductions) {
  std::vector<std::string> late;
  for (int i = 0; i < std::ssize(graph.main().outputs()); ++i) {
    if (graph.IsLate(graph.main().output_role(i))) late.push_back(graph.main().output_role(i).name);
  }
  WEFT_ASSIGN_OR_RETURN(IterGraph copy, IterGraph::Create(graph.main().Clone(), std::move(late)));
  const StepAnalysis analysis(copy.main(), copy.nodes());
  WEFT_RETURN_IF_ERROR(MoveTail(copy, analysis, costs, with_reductions).status());
  return autograd::Timeline(copy.main(), costs).seconds();
}

}  // namespace

absl::StatusOr<bool> MoveTailToNextStep(IterGraph& graph, const CostModel& costs) {
  if (graph.frozen()) return absl::FailedPreconditionError("nothing can move in a frozen graph");
  if (graph.has_moves()) return false;
  WEFT_RETURN_IF_ERROR(Verify(graph.main()));
  const StepAnalysis analysis(graph.main(), graph.nodes());
  if (autograd::PipelineRanks(graph.main().mesh()) == 1 || !GlobalScalars(analysis).empty())
    return MoveTail(graph, analysis, costs, /*with_reductions=*/true);
  // In a pipeline, moved reductions may hold up the next step's sends on a slow link.
  WEFT_ASSIGN_OR_RETURN(const double with, SecondsAfterMove(graph, costs, true));
  WEFT_ASSIGN_OR_RETURN(const double without, SecondsAfterMove(graph, costs, false));
  return MoveTail(graph, analysis, costs, with <= without);
}

}  // namespace weft
