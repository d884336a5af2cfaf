#include "itergraph/overlap.h"

#include <vector>

#include "absl/container/flat_hash_set.h"
#include "autograd/analysis/cost_model.h"

namespace weft {
namespace {

// Moves every node to the end of the graph, in the new order.
class Reorderer {
 public:
  Reorderer(Graph& graph, int64_t least_bytes) : graph_(graph), least_bytes_(least_bytes) {}

  bool Run() {
    const std::vector<Node*> before = graph_.NodeList();
    for (Node* node : before) {
      if (!WaitsLate(*node)) Place(node);
    }
    for (Node* node : before) Place(node);
    return graph_.NodeList() != before;
  }

 private:
  bool Overlaps(const Node& node) const {
    return node.op().collective && BytesSent(node) >= least_bytes_;
  }
  bool StartsEarly(const Node& node) const { return Overlaps(node) && node.runs_after().empty(); }
  bool WaitsLate(const Node& node) const {
    return node.Is("wait") && Overlaps(*node.operand(0)->producer()) && node.runs_before().empty();
  }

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

  Graph& graph_;
  int64_t least_bytes_;
  absl::flat_hash_set<const Node*> placed_;
};

}  // namespace

Pass OverlapPass(int64_t least_bytes) {
  return {"overlap", [least_bytes](Graph& graph) { return Reorderer(graph, least_bytes).Run(); }};
}

}  // namespace weft
