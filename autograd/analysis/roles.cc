#include "autograd/analysis/roles.h"

#include <algorithm>
#include <ranges>

namespace weft {
namespace {

// The result that is the operand of `use` copied, scaled or added to. Otherwise null.
const Value* PassedOnAs(const Use& use) {
  const Node& node = *use.user;
  if (node.op().collective)
    return use.index < node.num_results() ? node.result(use.index) : nullptr;
  // A scalar that meets a tensor is a factor, such as the one that clips the gradients.
  const bool combines =
      node.op().elementwise && (node.operand(use.index)->rank() > 0 || node.result()->rank() == 0);
  return node.op().copies || combines || IsAddend(node, use.index) ? node.result() : nullptr;
}

// If `use` is as a gradient of an update, the operand that this gradient updates. Otherwise null.
const Value* UpdatedBy(const Use& use) {
  const Node& node = *use.user;
  if (!node.op().update_form) return nullptr;
  const int count = CountUpdated(node);
  const int position = use.index - node.op().update_form(node).scalars - count;
  return position >= 0 && position < count ? UpdateOperand(node, 0, position) : nullptr;
}

}  // namespace

const Value* MasterOf(const Value& value) {
  const std::string_view name = value.name();
  if (value.kind() != ValueKind::kState || !name.starts_with(kNarrowPrefix)) return nullptr;
  const Value* master = value.graph().FindInput(name.substr(kNarrowPrefix.size()));
  return master != nullptr && master->kind() == ValueKind::kParameter ? master : nullptr;
}

Value* CopiedFrom(const Value& value) {
  const Node* node = value.producer();
  if (node == nullptr || !node->op().copies) return nullptr;
  const bool one_for_one = node->op().view || node->num_operands() == node->num_results();
  return one_for_one ? node->operand(value.index()) : nullptr;
}

const Value* StoredSource(const Value& value) {
  const Value* source = &value;
  while (source != nullptr && !source->persistent()) source = CopiedFrom(*source);
  return source;
}

const Value* GradientOwner(const Graph& graph, const Node& node) {
  return node.Is("gradient_of") ? graph.FindInput(node.attr<std::string>("parameter")) : nullptr;
}

bool IsOptimizerState(const Value& value) {
  const auto in_update = [](const Use& use) {
    return use.user != nullptr && use.user->origin().part == StepPart::kUpdate;
  };
  return value.kind() == ValueKind::kState && !value.uses().empty() &&
         std::ranges::all_of(value.uses(), in_update);
}

ValueRoles::ValueRoles(const Graph& graph, const std::function<bool(const Value&)>& holds_gradient)
    : roles_(graph.value_id_limit(), ValueRole::kActivation), parameters_(graph.value_id_limit()) {
  for (const Value* input : graph.inputs()) {
    ValueRole& role = roles_[input->id()] = ValueRole::kData;
    if (input->kind() == ValueKind::kState)
      role = holds_gradient && holds_gradient(*input) ? ValueRole::kGradient : ValueRole::kState;
    const Value* parameter = input->kind() == ValueKind::kParameter ? input : MasterOf(*input);
    if (parameter == nullptr) continue;
    role = parameter == input ? ValueRole::kParameter : ValueRole::kParameterCopy;
    parameters_[input->id()] = parameter;
  }
  for (const Node& node : graph.nodes()) {
    for (const Value* result : node.results()) {
      roles_[result->id()] = ForwardRole(*result);
      if (Of(result) == ValueRole::kParameterCopy)
        parameters_[result->id()] = ParameterOf(CopiedFrom(*result));
    }
  }
  for (const Node& node : graph.nodes() | std::views::reverse) {
    for (const Value* result : node.results()) MarkIfGradient(*result);
  }
}

// The role that follows from the operands. Gradients are found afterwards, from their uses.
ValueRole ValueRoles::ForwardRole(const Value& result) const {
  using enum ValueRole;
  const Node& node = *result.producer();
  if (node.op().update_form) return kUpdated;
  if (const Value* original = CopiedFrom(result)) {
    const ValueRole role = Of(original);
    if (role == kParameter) return kParameterCopy;
    if (role == kState) return kStateCopy;
    return role == kData ? kActivation : role;
  }
  ValueRole role = node.operands().empty() ? kActivation : kDerived;
  for (const Value* operand : node.operands()) {
    const ValueRole from = Of(operand);
    if (from == kData || from == kActivation || from == kGradient) return kActivation;
    if (from == kUpdated) role = kUpdated;
  }
  return role;
}

// A value is a gradient if it reaches the optimizer as one, and the model has no other use for it.
void ValueRoles::MarkIfGradient(const Value& result) {
  if (Of(&result) != ValueRole::kActivation && Of(&result) != ValueRole::kDerived) return;
  const StepPart part = result.producer()->origin().part;
  const bool from_backward = part == StepPart::kBackward || part == StepPart::kWeights;
  bool reaches_optimizer = false;
  const Value* parameter = nullptr;
  for (const Use& use : result.uses()) {
    if (use.user == nullptr) {
      const Value* target = result.graph().output_role(use.index).updates;
      reaches_optimizer = reaches_optimizer || (target != nullptr && IsGradient(target));
      continue;
    }
    const Value* next = UpdatedBy(use);
    if (const Value* passed = PassedOnAs(use); next == nullptr && passed && IsGradient(passed))
      next = passed;
    if (next != nullptr) {
      reaches_optimizer = true;
      parameter = ParameterOf(next);
    } else if (use.user->origin().part == StepPart::kUpdate) {
      // An optimizer that is written in ordinary ops has no `update_form` to go by.
      reaches_optimizer = reaches_optimizer || from_backward;
    } else if (!use.user->Is("sum_squares")) {  // The norm, in a graph without labelled parts.
      return;
    }
  }
  if (!reaches_optimizer) return;
  roles_[result.id()] = ValueRole::kGradient;
  parameters_[result.id()] = parameter;
}

}  // namespace weft
