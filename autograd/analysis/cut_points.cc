#include "autograd/analysis/cut_points.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "autograd/analysis/cost_model.h"

namespace weft::autograd {
namespace {

// The positions of the node that makes a value, and of the last that reads it.
struct LiveRange {
  const Value* value;
  size_t made;
  size_t last_read;
  // It feeds some heavy work, and is then combined with the result: a block's skip connection.
  bool is_residual;
};

// Products, convolutions and attention, unlike reductions, do more than read their operands once.
bool IsHeavy(const Node& node) {
  return node.op().flops && node.num_operands() > 1 && !node.op().reads_logits;
}

// In the order in which the values are made.
std::vector<LiveRange> LiveRangesOf(absl::Span<Node* const> nodes) {
  absl::flat_hash_map<const Node*, size_t> positions;
  std::vector<int> heavy_before = {0};
  for (const Node* node : nodes) {
    positions.emplace(node, positions.size());
    heavy_before.push_back(heavy_before.back() + (IsHeavy(*node) ? 1 : 0));
  }
  std::vector<LiveRange> ranges;
  for (size_t made = 0; made < nodes.size(); ++made) {
    for (const Value* result : nodes[made]->results()) {
      std::vector<size_t> reads;
      for (const Use& use : result->uses()) {
        if (const auto found = positions.find(use.user); found != positions.end())
          reads.push_back(found->second);
      }
      if (reads.empty()) continue;
      const auto [first, last] = std::ranges::minmax(reads);
      // A statistic that waits for later layers, as a term of the loss does, is too small to count.
      if (result->rank() <= 1 && heavy_before[last] > heavy_before[made + 1]) continue;
      ranges.push_back({result, made, last,
                        nodes[last]->op().elementwise && heavy_before[last] > heavy_before[first]});
    }
  }
  return ranges;
}

// Whether the first of `ranges` stays live through two whole residual blocks.
bool OutlastsBlocks(absl::Span<const LiveRange> ranges) {
  int blocks = 0;
  for (const LiveRange& inner : ranges.subspan(1)) {
    if (inner.made >= ranges[0].last_read) break;
    if (inner.is_residual && inner.last_read <= ranges[0].last_read && ++blocks == 2) return true;
  }
  return false;
}

}  // namespace

std::vector<Crossing> Crossings(absl::Span<Node* const> nodes) {
  const std::vector<LiveRange> ranges = LiveRangesOf(nodes);
  std::vector<Crossing> crossings(nodes.size());
  for (size_t i = 0; i < ranges.size(); ++i) {
    if (OutlastsBlocks(absl::MakeSpan(ranges).subspan(i))) continue;
    const LiveRange& range = ranges[i];
    ++crossings[range.made].values;
    --crossings[range.last_read].values;
    crossings[range.made].bytes += range.value->LargestShardBytes();
    crossings[range.last_read].bytes -= range.value->LargestShardBytes();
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
