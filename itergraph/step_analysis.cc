#include "itergraph/step_analysis.h"

#include <algorithm>
#include <functional>
#include <ranges>
#include <utility>

namespace weft::itergraph {
namespace {

bool HasOutput(const Node& node) {
  return std::ranges::any_of(node.results(), [](const Value* result) {
    return std::ranges::find(result->uses(), nullptr, &Use::user) != result->uses().end();
  });
}

}  // namespace

void ForEachPredecessor(const Node& node, absl::FunctionRef<void(Node*)> visit) {
  for (const Value* operand : node.operands()) {
    if (operand->producer() != nullptr) visit(operand->producer());
  }
  for (Node* first : node.runs_after()) visit(first);
}

void ForEachSuccessor(const Node& node, absl::FunctionRef<void(Node*)> visit) {
  for (const Value* result : node.results()) {
    for (const Use& use : result->uses()) {
      if (use.user != nullptr) visit(use.user);
    }
  }
  for (Node* then : node.runs_before()) visit(then);
}

bool AnyPredecessor(const Node& node, absl::FunctionRef<bool(const Node*)> test) {
  bool any = false;
  ForEachPredecessor(node, [&](const Node* first) { any = any || test(first); });
  return any;
}

bool AnySuccessor(const Node& node, absl::FunctionRef<bool(const Node*)> test) {
  bool any = false;
  ForEachSuccessor(node, [&](const Node* then) { any = any || test(then); });
  return any;
}

StepAnalysis::StepAnalysis(const Graph& graph, std::vector<Node*> nodes)
    : nodes_(std::move(nodes)),
      roles_(graph),
      follows_update_(nodes_.size()),
      positions_(graph.value_id_limit()),
      reductions_(graph.value_id_limit()),
      next_uses_(graph.value_id_limit(), end()) {
  for (int64_t i = 0; i < end(); ++i) positions_[nodes_[i]->result()->id()] = i;
  FindOptimizer();
  FindReductions();
  FindNextUses(graph);
}

bool StepAnalysis::IsGradientReduction(const Node* node) const {
  return Reduces(*node) && std::ranges::all_of(node->results(), [&](const Value* result) {
           return roles_.IsGradient(result);
         });
}

int64_t StepAnalysis::NextUse(const Node* node) const {
  int64_t first = end();
  for (const Value* result : node->results()) first = std::min(first, NextUse(result));
  return first;
}

void StepAnalysis::FindOptimizer() {
  std::vector<bool> needs_no_batch(nodes_.size());
  const auto follows = [&](const Node* node) { return FollowsUpdate(node); };
  for (int64_t i = 0; i < end(); ++i) {
    const Node& node = *nodes_[i];
    follows_update_[i] = node.op().update_form || AnyPredecessor(node, follows);
    needs_no_batch[i] = std::ranges::all_of(node.operands(), [&](const Value* operand) -> bool {
      if (operand->producer() != nullptr) return needs_no_batch[PositionOf(operand->producer())];
      return operand->persistent() || operand->rank() == 0;
    });
  }
  in_optimizer_ = follows_update_;
  const auto inside = [&](const Node* node) { return InOptimizer(node); };
  for (int64_t i = end() - 1; i >= 0; --i) {
    const Node& node = *nodes_[i];
    if (in_optimizer_[i] || !needs_no_batch[i] || HasOutput(node)) continue;
    if (IsWait(node)) {
      const Node& start = *AwaitedBy(node);
      if (start.num_results() > 1 || !std::ranges::all_of(start.runs_before(), inside)) continue;
    }
    in_optimizer_[i] = AnySuccessor(node, inside) && !AnySuccessor(node, std::not_fn(inside));
  }
}

void StepAnalysis::FindReductions() {
  for (const Node* node : nodes_) {
    const Node* last = IsGradientReduction(node) ? node : nullptr;
    for (const Value* operand : node->operands()) {
      const Node* earlier = ReductionOf(operand);
      if (earlier != nullptr && (last == nullptr || PositionOf(earlier) > PositionOf(last)))
        last = earlier;
    }
    for (const Value* result : node->results()) {
      if (roles_.IsGradient(result)) reductions_[result->id()] = last;
    }
  }
}

void StepAnalysis::FindNextUses(const Graph& graph) {
  for (int i = 0; i < std::ssize(graph.outputs()); ++i) {
    const Value* target = graph.output_role(i).updates;
    if (target == nullptr) continue;
    int64_t& first = next_uses_[graph.outputs()[i]->id()];
    for (const Use& use : target->uses()) {
      if (use.user != nullptr && !InOptimizer(use.user))
        first = std::min(first, PositionOf(use.user));
    }
  }
  for (const Node* node : nodes_ | std::views::reverse) {
    if (!FollowsUpdate(node) || node->op().update_form) continue;
    const int64_t of_all = NextUse(node);
    for (int i = 0; i < node->num_operands(); ++i) {
      int64_t& first = next_uses_[node->operand(i)->id()];
      first = std::min(first, node->op().collective && i < node->num_results()
                                  ? NextUse(node->result(i))
                                  : of_all);
    }
  }
}

}  // namespace weft::itergraph
