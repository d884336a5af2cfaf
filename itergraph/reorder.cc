#include "itergraph/reorder.h"

#include <algorithm>

#include "autograd/ir/collectives.h"

namespace weft::itergraph {
namespace {

// Moves every node to the end of the graph, in the new order.
class Reorderer {
 public:
  Reorderer(Graph& graph, absl::FunctionRef<Stretch(const Node&)> stretch)
      : graph_(graph), states_(graph.value_id_limit()) {
    for (const Node& node : graph.nodes()) {
      if (!node.op().collective) continue;
      const Stretch wanted = stretch(node);
      StateOf(&node).early = wanted.start_early && node.runs_after().empty();
      const std::vector<Node*> waits = WaitsOf(node);
      const bool ordered = std::ranges::any_of(waits, &Node::has_control_edges);
      for (const Node* wait : waits) StateOf(wait).late = wanted.wait_late && !ordered;
    }
  }

  bool Run() {
    const std::vector<Node*> before = graph_.NodeList();
    for (Node* node : before) {
      if (!StateOf(node).late) Place(node);
    }
    for (Node* node : before) Place(node);
    return graph_.NodeList() != before;
  }

 private:
  struct State {
    bool early = false;
    bool late = false;
    bool placed = false;
  };

  State& StateOf(const Node* node) { return states_[node->result()->id()]; }
  bool IsPlaced(const Node* node) { return node == nullptr || StateOf(node).placed; }

  void Place(Node* node) {
    if (IsPlaced(node)) return;
    if (StateOf(node).late) {
      const std::vector<Node*> waits = WaitsOf(*AwaitedBy(*node));
      for (Node* wait : waits) Append(wait);
      for (const Node* wait : waits) StartReaders(*wait);
      return;
    }
    for (const Value* operand : node->operands()) Place(operand->producer());
    // Placing its last operand may have started it.
    if (IsPlaced(node)) return;
    Append(node);
    // Nothing may come between the waits of a bucket.
    if (!IsWait(*node) || AwaitedBy(*node)->num_results() == 1) StartReaders(*node);
  }

  void Append(Node* node) {
    StateOf(node).placed = true;
    graph_.MoveBefore(node, nullptr);
  }

  void StartReaders(const Node& node) {
    const auto exists = [&](const Value* operand) { return IsPlaced(operand->producer()); };
    for (const Value* result : node.results()) {
      for (const Use& use : result->uses()) {
        if (use.user == nullptr || !StateOf(use.user).early || IsPlaced(use.user)) continue;
        if (std::ranges::all_of(use.user->operands(), exists)) Append(use.user);
      }
    }
  }

  Graph& graph_;
  std::vector<State> states_;  // By the id of a node's first result.
};

}  // namespace

std::vector<Node*> WaitsOf(const Node& collective) {
  std::vector<Node*> waits;
  waits.reserve(collective.num_results());
  for (const Value* result : collective.results()) waits.push_back(WaitFor(*result));
  return waits;
}

bool StretchCollectives(Graph& graph, absl::FunctionRef<Stretch(const Node&)> stretch) {
  return Reorderer(graph, stretch).Run();
}

}  // namespace weft::itergraph
