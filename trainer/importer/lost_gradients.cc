#include "trainer/importer/lost_gradients.h"

#include <algorithm>
#include <array>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_set.h"

namespace weft::trainer {
namespace {

// Whether a parameter's gradient may pass through the value.
bool CarriesGradient(const Value* value) {
  std::vector<const Value*> pending = {value};
  absl::flat_hash_set<const Value*> seen;
  while (!pending.empty()) {
    value = pending.back();
    pending.pop_back();
    if (value == nullptr || !IsFloat(value->dtype()) || !seen.insert(value).second) continue;
    if (value->kind() == ValueKind::kParameter) return true;
    const Node* node = value->producer();
    if (node != nullptr && !node->Is("stop_gradient"))
      pending.insert(pending.end(), node->operands().begin(), node->operands().end());
  }
  return false;
}

// Whether the op is a copy or a step function, such as `round`. A torch.autograd.Function around
// one exists only for its custom backward, which reverses or scales the gradient or passes it
// straight through. Any other Function is assumed to have its forward's true derivative.
bool IsCopyOrStep(const ExportedNode& node) {
  constexpr auto kOps = std::to_array<std::string_view>(
      {"aten.view_as", "aten.alias", "aten.clone", "aten.sign", "aten.sgn", "aten.round",
       "aten.floor", "aten.ceil", "aten.trunc", "aten.heaviside", "aten.gt", "aten.ge"});
  return std::ranges::count(kOps, node.target) > 0;
}

}  // namespace

std::optional<std::string> LostGradientOf(const ExportedNode& node,
                                          const AtenCall::Operands& operands,
                                          bool tracks_gradients) {
  if (node.arguments.empty()) return std::nullopt;
  const auto carries_gradient = [&](const ExportedArgument& argument) {
    return std::ranges::any_of(argument.tensors, [&](const std::string& name) {
      return !name.empty() && CarriesGradient(operands.at(name).value);
    });
  };
  const ExportedArgument& first = node.arguments.front();
  const ExportedArgument& last = node.arguments.back();
  const NodeSource& source = node.source;
  if (source.in_reentrant_checkpoint)
    return "in a reentrant checkpoint, whose gradient torch.export loses (set use_reentrant=False)";

  // PyTorch itself writes x.view_as(x) for a Function that returns its input.
  const bool returns_input =
      node.target == "aten.view_as" && &first != &last && first.tensors == last.tensors;
  const bool needs_backward =
      tracks_gradients && (returns_input || (source.in_function && IsCopyOrStep(node)));
  if ((needs_backward || source.in_strict_function) && carries_gradient(first)) {
    return "in a torch.autograd.Function, whose backward torch.export loses (spell it with "
           "detach(), as in x + (x.round() - x).detach())";
  }

  // A write under no_grad should keep the gradient of the value that it overwrites. That value is
  // the first operand, or the last of the `where` that a write to one slice decomposes into.
  if (source.was_under_no_grad && source.was_in_place &&
      carries_gradient(node.target == "aten.where" ? last : first)) {
    return "in place under no_grad, whose gradient run_decompositions() loses (save the program "
           "without it)";
  }
  return std::nullopt;
}

}  // namespace weft::trainer
