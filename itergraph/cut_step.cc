#include "itergraph/cut_step.h"

#include <algorithm>

#include "absl/functional/function_ref.h"
#include "autograd/base/status.h"
#include "autograd/ir/collectives.h"
#include "itergraph/phase.h"

namespace weft {
namespace {

std::vector<CutStep::Output> OutputsOf(const Graph& graph) {
  std::vector<CutStep::Output> outputs;
  outputs.reserve(graph.outputs().size());
  for (int i = 0; i < std::ssize(graph.outputs()); ++i)
    outputs.push_back({graph.outputs()[i], graph.output_role(i)});
  return outputs;
}

void ClearOutputs(Graph& graph) {
  graph.RemoveOutputs([](const OutputRole&) { return true; });
}

// Calls `check` for each node and each that it depends on, and says whether that one came earlier.
absl::Status CheckEdges(
    const Graph& graph,
    absl::FunctionRef<absl::Status(const Node& first, const Node& then, bool in_order)> check) {
  std::vector<bool> seen(graph.value_id_limit());
  for (const Node& node : graph.nodes()) {
    for (const Value* operand : node.operands()) {
      if (const Node* first = operand->producer())
        WEFT_RETURN_IF_ERROR(check(*first, node, seen[first->result()->id()]));
    }
    for (const Node* first : node.runs_after())
      WEFT_RETURN_IF_ERROR(check(*first, node, seen[first->result()->id()]));
    seen[node.result()->id()] = true;
  }
  return absl::OkStatus();
}

absl::Status CheckInOrder(const Node& first, const Node& then, bool in_order) {
  if (in_order) return absl::OkStatus();
  return InvalidArgument(NameOf(then), " would run before ", NameOf(first), ", which it needs");
}

}  // namespace

std::string NameOf(const Node& node) {
  const std::string& name = node.result()->name();
  return name.empty() ? node.Describe() : absl::StrCat("%", name, " (", node.Describe(), ")");
}

absl::Status CheckNodeOrder(const Graph& graph) { return CheckEdges(graph, CheckInOrder); }

CutStep::CutStep(std::unique_ptr<Graph> step, std::vector<std::string> late_outputs)
    : graph_(std::move(step)),
      late_outputs_(std::move(late_outputs)),
      step_outputs_(OutputsOf(*graph_)) {}

bool CutStep::IsLate(const OutputRole& role) const {
  return role.updates == nullptr &&
         std::ranges::find(late_outputs_, role.name) != late_outputs_.end();
}

void CutStep::SetMoved(const Node* node, bool moved) {
  if (moved) {
    moved_.insert(node);
  } else {
    moved_.erase(node);
  }
}

absl::Status CutStep::Check() const {
  WEFT_RETURN_IF_ERROR(CheckEdges(*graph_, [&](const Node& first, const Node& then, bool in_order) {
    if (IsMoved(&first) == IsMoved(&then)) return CheckInOrder(first, then, in_order);
    if (AwaitedBy(then) == &first) {
      return InvalidArgument(NameOf(first), " and its wait ", NameOf(then),
                             " would run in different steps");
    }
    if (IsMoved(&then)) return absl::OkStatus();
    return InvalidArgument(NameOf(then), " stays in its step, but needs ", NameOf(first));
  }));
  for (const auto& [value, role] : OutputsOf(*graph_)) {
    if (IsMoved(value) && role.updates == nullptr && !IsLate(role)) {
      return InvalidArgument("the caller needs output ", role.name, " from ",
                             NameOf(*value->producer()), ", and it is not declared late");
    }
  }
  const ValueMap moved_updates = MovedUpdates();
  std::vector<bool> seen(graph_->value_id_limit());
  for (const Node& node : graph_->nodes()) {
    for (const Value* operand : node.operands()) {
      const auto update = moved_updates.find(operand);
      if (update == moved_updates.end() || seen[update->second->id()] || IsMoved(&node)) continue;
      return InvalidArgument(NameOf(node), " would read ", operand->name(), " before its update ",
                             NameOf(*update->second->producer()));
    }
    for (const Value* result : node.results()) seen[result->id()] = true;
  }
  return absl::OkStatus();
}

void CutStep::Join() {
  for (const auto& [use, value] : std::exchange(step_operands_, {}))
    graph_->SetUse({use.first, use.second}, value);
  for (const auto& [first, then] : std::exchange(cut_edges_, {}))
    graph_->AddControlEdge(first, then);
  ClearOutputs(*graph_);
  for (const auto& [value, role] : step_outputs_) graph_->AddOutput(value, role);
}

void CutStep::Part() {
  const ValueMap moved_updates = MovedUpdates();
  const ValueMap holders = Hold();
  for (Node& node : graph_->nodes()) {
    const bool moved = IsMoved(&node);
    const ValueMap& stand_ins = moved ? holders : moved_updates;
    for (int i = 0; i < node.num_operands(); ++i) {
      const auto stand_in = stand_ins.find(node.operand(i));
      if (stand_in == stand_ins.end()) continue;
      step_operands_[{&node, i}] = node.operand(i);
      graph_->SetUse({&node, i}, stand_in->second);
    }
    for (Node* first : node.runs_after()) {
      if (moved && !IsMoved(first)) cut_edges_.emplace_back(first, &node);
    }
  }
  // The boundary between the steps orders these.
  for (const auto& [first, then] : cut_edges_) graph_->RemoveControlEdge(first, then);
  PartOutputs(moved_updates);
}

CutStep::ValueMap CutStep::MovedUpdates() const {
  ValueMap updates;
  for (const auto& [value, role] : OutputsOf(*graph_)) {
    if (role.updates != nullptr && IsMoved(value)) updates[role.updates] = value;
  }
  return updates;
}

CutStep::ValueMap CutStep::Hold() {
  ValueMap holders;
  absl::flat_hash_set<const Value*> overwritten;
  for (const auto& [value, role] : OutputsOf(*graph_)) {
    if (role.updates == nullptr || IsMoved(value)) continue;
    holders.emplace(value, role.updates);
    overwritten.insert(role.updates);
  }
  for (Value* input : graph_->inputs()) {
    if (input->persistent() && !overwritten.contains(input)) holders[input] = input;
  }

  ValueMap states;  // Those of earlier moves keep their names.
  for (const auto& [value, state] : std::exchange(carried_, {})) states[value] = state;
  for (const Node& node : graph_->nodes()) {
    if (!IsMoved(&node)) continue;
    for (Value* operand : node.operands()) {
      if (IsMoved(operand) || holders.contains(operand)) continue;
      const auto earlier = states.extract(operand);
      Value* state = earlier ? earlier.mapped()
                             : *graph_->AddInput(ValueKind::kState,
                                                 absl::StrCat(kCarriedPrefix, next_carried_++),
                                                 operand->type());
      state->set_layout(operand->layout());
      state->set_offloaded(operand->offloaded());
      holders[operand] = state;
      carried_.push_back({operand, state});
    }
  }
  absl::flat_hash_set<const Value*> unused;
  for (const auto& [value, state] : states) unused.insert(state);
  graph_->RemoveInputs([&](const Value& input) { return unused.contains(&input); });
  return holders;
}

void CutStep::PartOutputs(const ValueMap& moved_updates) {
  step_outputs_ = OutputsOf(*graph_);
  ClearOutputs(*graph_);
  for (auto [value, role] : step_outputs_) {
    if (IsMoved(value) && role.updates == nullptr) role.name.insert(0, kLatePrefix);
    const auto update = moved_updates.find(value);
    graph_->AddOutput(update == moved_updates.end() ? value : update->second, std::move(role));
  }
  for (const auto& [value, state] : carried_) graph_->AddOutput(value, {.updates = state});
}

Value* CutStep::StepOperand(const Node& node, int index) const {
  const auto found = step_operands_.find(std::pair(node.result()->producer(), index));
  return found == step_operands_.end() ? node.operand(index) : found->second;
}

Value* CutStep::StepValue(Value* value, bool for_moved_node) const {
  if (const auto found = std::ranges::find(carried_, value, &Carried::state);
      found != carried_.end()) {
    return found->value;
  }
  if (for_moved_node || !IsMoved(value)) return value;
  const auto update = std::ranges::find_if(step_outputs_, [&](const Output& output) {
    return output.value == value && output.role.updates != nullptr;
  });
  return update == step_outputs_.end() ? value : update->role.updates;
}

}  // namespace weft
