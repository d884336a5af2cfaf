#include "autograd/analysis/cut_points.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "autograd/analysis/cost_model.h"

namespace weft::autograd {
namespace {

// A block may visit the residual stream three times: for two parallel branches, and to add to it.
constexpr int kVisitsOfSharedValue = 4;

// Products, convolutions and attention, unlike reductions, do more than read their operands once.
bool IsHeavy(const Node& node) {
  return node.op().product ||
         (node.op().flops && node.num_operands() > 1 && !node.op().reads_logits);
}

}  // namespace

std::vector<Crossing> Crossings(absl::Span<Node* const> nodes) {
  absl::flat_hash_map<const Node*, size_t> positions;
  std::vector<int> heavy_before = {0};
  for (const Node* node : nodes) {
    positions.emplace(node, positions.size());
    heavy_before.push_back(heavy_before.back() + (IsHeavy(*node) ? 1 : 0));
  }
  std::vector<Crossing> crossings(nodes.size());
  for (size_t made = 0; made < nodes.size(); ++made) {
    for (const Value* result : nodes[made]->results()) {
      std::vector<size_t> reads;
      for (const Use& use : result->uses()) {
        if (const auto found = positions.find(use.user); found != positions.end())
          reads.push_back(found->second);
      }
      std::ranges::sort(reads);
      // Reads with no heavy node between them are one visit.
      int visits = 1;
      for (size_t i = 1; i < reads.size(); ++i)
        visits += heavy_before[reads[i]] > heavy_before[reads[i - 1] + 1] ? 1 : 0;
      if (reads.empty() || visits >= kVisitsOfSharedValue) continue;
      const size_t last_read = reads.back();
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
