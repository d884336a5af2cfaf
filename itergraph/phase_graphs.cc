#include "itergraph/phase_graphs.h"

#include <utility>
#include <vector>

namespace weft::itergraph {
namespace {

class PhaseGraphBuilder {
 public:
  explicit PhaseGraphBuilder(const CutStep& step)
      : step_(step),
        main_(step.graph()),
        graph_(std::make_unique<Graph>(main_.mesh())),
        copies_(main_.value_id_limit()) {
    graph_->set_partitioned(main_.partitioned());
    for (const Value* input : main_.inputs()) CopyOf(input) = graph_->AddInputLike(*input);
  }

  std::unique_ptr<Graph> Setup() && {
    CopyFromStep(/*moved=*/false);
    for (const auto& [value, role] : step_.step_outputs()) {
      if (!step_.IsMoved(value)) AddOutput(value, role);
    }
    for (const auto& [value, state] : step_.carried()) AddOutput(value, {.updates = state});
    return std::move(graph_);
  }

  std::unique_ptr<Graph> Flush() && {
    for (const Node& node : main_.nodes()) {
      if (step_.IsMoved(&node)) Copy(node, node.operands());
    }
    for (int i = 0; i < std::ssize(step_.step_outputs()); ++i) {
      const Value* value = step_.step_outputs()[i].value;
      if (step_.IsMoved(value)) AddOutput(value, main_.output_role(i));
    }
    return std::move(graph_);
  }

  std::unique_ptr<Graph> Cleanup() && {
    for (const Node& node : main_.nodes()) Copy(node, node.operands());
    // From here on, an input whose update has moved means its value after that update.
    for (int i = 0; i < std::ssize(step_.step_outputs()); ++i) {
      const auto& [value, role] = step_.step_outputs()[i];
      if (!step_.IsMoved(value)) continue;
      if (role.updates == nullptr) {
        AddOutput(value, main_.output_role(i));
      } else {
        CopyOf(role.updates) = CopyOf(value);
      }
    }
    CopyFromStep(/*moved=*/true);
    for (const auto& [value, role] : step_.step_outputs()) AddOutput(value, role);
    return std::move(graph_);
  }

 private:
  Value*& CopyOf(const Value* value) { return copies_[value->id()]; }

  // Copies one side of the cut, on the operands that it has in the plain step.
  void CopyFromStep(bool moved) {
    std::vector<Value*> operands;
    for (const Node& node : main_.nodes()) {
      if (step_.IsMoved(&node) != moved) continue;
      operands.resize(node.num_operands());
      for (int i = 0; i < node.num_operands(); ++i) operands[i] = step_.StepOperand(node, i);
      Copy(node, operands);
    }
  }

  void Copy(const Node& node, absl::Span<Value* const> operands) {
    operands_.resize(operands.size());
    for (size_t i = 0; i < operands.size(); ++i) operands_[i] = CopyOf(operands[i]);
    Node* copy = graph_->AddCopy(node, operands_);
    for (const Node* first : node.runs_after())
      graph_->AddControlEdge(CopyOf(first->result())->producer(), copy);
    for (const Value* result : node.results()) CopyOf(result) = copy->result(result->index());
  }

  void AddOutput(const Value* value, OutputRole role) {
    if (role.updates != nullptr) role.updates = graph_->inputs()[role.updates->index()];
    graph_->AddOutput(CopyOf(value), std::move(role));
  }

  const CutStep& step_;
  const Graph& main_;
  std::unique_ptr<Graph> graph_;
  std::vector<Value*> copies_;  // The latest copy of each value of main, by id.
  std::vector<Value*> operands_;
};

}  // namespace

std::unique_ptr<Graph> MakePhaseGraph(const CutStep& step, Phase phase) {
  if (phase == Phase::kSetup) return PhaseGraphBuilder(step).Setup();
  if (phase == Phase::kCleanup) return PhaseGraphBuilder(step).Cleanup();
  if (phase == Phase::kFlush) return PhaseGraphBuilder(step).Flush();
  return step.graph().Clone();
}

}  // namespace weft::itergraph
