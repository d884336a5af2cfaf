#include "autograd/analysis/cut_points.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "autograd/analysis/cost_model.h"

namespace weft::autograd {

std::vector<Crossing> Crossings(absl::Span<Node* const> nodes) {
  absl::flat_hash_map<const Node*, size_t> positions;
  for (const Node* node : nodes) positions.emplace(node, positions.size());
  std::vector<Crossing> crossings(nodes.size());
  for (size_t made = 0; made < nodes.size(); ++made) {
    for (const Value* result : nodes[made]->results()) {
      size_t last_read = made;
      for (const Use& use : result->uses()) {
        if (const auto found = positions.find(use.user); found != positions.end())
          last_read = std::max(last_read, found->second);
      }
      ++crossings[made].values;
      --crossings[last_read].values;
      crossings[made].bytes += result->LargestShardBytes();
      crossings[last_read].bytes -= result->LargestShardBytes();
    }
  }
  for (size_t gap = 1; gap < crossings.size(); ++gap) {
    crossings[gap].values += crossings[gap - 1].values;
    crossings[gap].bytes += crossings[gap - 1].bytes;
  }
  return crossings;
}

absl::flat_hash_set<const Node*> IncidentalNodes(const Graph& graph) {
  absl::flat_hash_set<const Node*> incidental;
  const auto is_data = [&](const Value* value) {
    return value->kind() == ValueKind::kInput || incidental.contains(value->producer());
  };
  for (const Node& node : graph.nodes()) {
    if (std::ranges::all_of(node.operands(), is_data) && node.regions().empty() &&
        !node.has_control_edges() && Flops(node) <= static_cast<double>(BytesAccessed(node))) {
      incidental.insert(&node);
    }
  }
  return incidental;
}

}  // namespace weft::autograd
