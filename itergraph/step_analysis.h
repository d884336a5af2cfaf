// Finds the optimizer and the gradients' reductions in a training step, from its data flow alone.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/functional/function_ref.h"
#include "autograd/analysis/roles.h"
#include "autograd/ir/collectives.h"
#include "autograd/ir/graph.h"

namespace weft::itergraph {

// Positions count nodes from 0. Editing the graph invalidates the result.
class StepAnalysis {
 public:
  // `nodes` are those of `graph`, in order.
  StepAnalysis(const Graph& graph, std::vector<Node*> nodes);
  explicit StepAnalysis(Graph& graph) : StepAnalysis(graph, graph.NodeList()) {}

  const std::vector<Node*>& nodes() const { return nodes_; }
  int64_t end() const { return std::ssize(nodes_); }
  int64_t PositionOf(const Node* node) const { return positions_[node->result()->id()]; }

  // The optimizer's updates, and all that depends on them.
  bool FollowsUpdate(const Node* node) const { return follows_update_[PositionOf(node)]; }
  // Those, and the nodes that only prepare stored values for them: slices, reloads, constants.
  bool InOptimizer(const Node* node) const { return in_optimizer_[PositionOf(node)]; }
  bool IsUpdateGather(const Node* node) const { return Gathers(*node) && FollowsUpdate(node); }
  // A reduction of parameters' gradients, as opposed to activations'.
  bool IsGradientReduction(const Node* node) const;
  // The last of those that went into a gradient, or null.
  const Node* ReductionOf(const Value* gradient) const { return reductions_[gradient->id()]; }

  // For a result that follows an update: where the next step first reads what it becomes, outside
  // the optimizer. `end()` if it does not.
  int64_t NextUse(const Value* value) const { return next_uses_[value->id()]; }
  int64_t NextUse(const Node* node) const;

 private:
  void FindOptimizer();
  void FindReductions();
  void FindNextUses(const Graph& graph);

  std::vector<Node*> nodes_;
  ValueRoles roles_;
  // These two are by position, and the rest by value id.
  std::vector<bool> follows_update_;
  std::vector<bool> in_optimizer_;
  std::vector<int64_t> positions_;
  std::vector<const Node*> reductions_;
  std::vector<int64_t> next_uses_;
};

// Along both data and control edges. A node may be visited more than once.
void ForEachPredecessor(const Node& node, absl::FunctionRef<void(Node*)> visit);
void ForEachSuccessor(const Node& node, absl::FunctionRef<void(Node*)> visit);
bool AnyPredecessor(const Node& node, absl::FunctionRef<bool(const Node*)> test);
bool AnySuccessor(const Node& node, absl::FunctionRef<bool(const Node*)> test);

}  // namespace weft::itergraph
