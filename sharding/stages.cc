#include "sharding/stages.h"

#include <optional>
#include <ranges>
#include <set>
#include <vector>

#include "absl/container/flat_hash_map.h"

namespace weft {
namespace {

// Visits `nodes` in order. A node without a stage takes the stage of the most recently visited of
// its `neighbours` that has one.
template <typename Nodes, typename Neighbours>
bool Spread(Nodes&& nodes, Neighbours neighbours) {
  bool changed = false;
  absl::flat_hash_map<const Node*, size_t> positions;
  for (Node& node : nodes) {
    if (!node.origin().stage) {
      size_t nearest = 0;
      for (const Node* neighbour : neighbours(node)) {
        const auto found = positions.find(neighbour);
        if (found == positions.end() || found->second < nearest) continue;
        nearest = found->second;
        node.origin().stage = neighbour->origin().stage;
        changed = true;
      }
    }
    if (node.origin().stage) positions.emplace(&node, positions.size());
  }
  return changed;
}

std::vector<const Node*> Producers(const Node& node) {
  std::vector<const Node*> producers;
  for (const Value* operand : node.operands()) producers.push_back(operand->producer());
  return producers;
}

std::vector<const Node*> Users(const Node& node) {
  std::vector<const Node*> users;
  for (const Value* result : node.results()) {
    for (const Use& use : result->uses()) users.push_back(use.user);
  }
  return users;
}

bool CompleteStages(Graph& graph) {
  if (CountStages(graph) == 0) return false;
  bool changed = Spread(graph.nodes(), Producers);
  changed |= Spread(graph.nodes() | std::views::reverse, Users);
  changed |= Spread(graph.nodes(), Producers);
  // Any remaining node shares at most inputs with the others. It takes the stage of the one before.
  const auto has_stage = [](const Node& node) { return node.origin().stage.has_value(); };
  std::optional<int> last = std::ranges::find_if(graph.nodes(), has_stage)->origin().stage;
  for (Node& node : graph.nodes()) {
    changed |= !node.origin().stage;
    last = node.origin().stage = node.origin().stage.value_or(*last);
  }
  return changed;
}

}  // namespace

Pass StageCompletionPass() { return {"complete-stages", CompleteStages}; }

int CountStages(const Graph& graph) {
  std::set<int> stages;
  for (const Node& node : graph.nodes()) {
    if (node.origin().stage) stages.insert(*node.origin().stage);
  }
  return static_cast<int>(stages.size());
}

}  // namespace weft
