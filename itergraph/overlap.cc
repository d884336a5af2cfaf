#include "itergraph/overlap.h"

#include <algorithm>
#include <vector>

#include "absl/container/flat_hash_set.h"

namespace weft {
namespace {

bool StartsEarly(const Node& node) {
  return node.op().collective && node.operand(0)->producer() != nullptr &&
         node.runs_after().empty();
}

bool WaitsLate(const Node& node) { return node.Is("wait") && node.runs_before().empty(); }

// Moves every node to the end of the graph, in the new order.
class Reorderer {
 public:
  explicit Reorderer(Graph& graph) : graph_(graph) {}

  void Place(Node* node) {
    if (node == nullptr || !placed_.insert(node).second) return;
    for (const Value* operand : node->operands()) Place(operand->producer());
    graph_.MoveBefore(node, nullptr);
    for (const Value* result : node->results()) {
      for (const Use& use : result->uses()) {
        if (use.user != nullptr && StartsEarly(*use.user)) Place(use.user);
      }
    }
  }

 private:
  Graph& graph_;
  absl::flat_hash_set<const Node*> placed_;
};

bool Overlap(Graph& graph) {
  const std::vector<Node*> before = graph.NodeList();
  Reorderer reorderer(graph);
  for (Node* node : before) {
    if (!WaitsLate(*node)) reorderer.Place(node);
  }
  for (Node* node : before) reorderer.Place(node);
  return graph.NodeList() != before;
}

}  // namespace

Pass OverlapPass() { return {"overlap", Overlap}; }

}  // namespace weft
