#include "runtime/plan/graph_index.h"

#include <algorithm>
#include <numeric>

#include "autograd/analysis/slices.h"
#include "autograd/ir/collectives.h"

namespace weft::runtime {

GraphIndex::GraphIndex(const Graph& graph)
    : graph_(&graph),
      slice_size_(autograd::FirstRankOf(graph.mesh(), 1)),
      nodes_(graph.partitioned() ? autograd::PipelineRanks(graph.mesh()) : 1),
      streams_(graph) {
  std::vector<Mesh> slices;
  for (int64_t slice = 0; slice < std::ssize(nodes_); ++slice) {
    std::vector<int64_t> ranks(nodes_.size() > 1 ? slice_size_ : 0);
    std::iota(ranks.begin(), ranks.end(), slice * slice_size_);
    slices.emplace_back(std::vector<MeshAxis>{{"slice", slice_size_}}, std::move(ranks));
  }
  int64_t position = 0;
  for (const Node& node : graph.nodes()) {
    const auto add_to = [&](std::vector<Entry>& entries) {
      if (entries.empty() || entries.back().node != &node) entries.push_back({&node, position});
    };
    const auto add_for = [&](const Value* value) {
      const int64_t slice = nodes_.size() > 1 ? autograd::FirstRankOf(*value) / slice_size_ : 0;
      if (nodes_.size() > 1 && value->layout() && slices[slice].Contains(value->layout()->mesh)) {
        add_to(nodes_[slice]);
      } else {
        std::ranges::for_each(nodes_, add_to);
      }
    };
    std::ranges::for_each(node.results(), add_for);
    // A wait is also listed for the ranks that send, since their plans depend on where it is.
    const Node& start = IsWait(node) ? *AwaitedBy(node) : node;
    if (start.op().collective) add_for(start.operand(0));
    ++position;
  }
}

absl::Span<const GraphIndex::Entry> GraphIndex::NodesOf(int rank) const {
  return nodes_[nodes_.size() == 1 ? 0 : rank / slice_size_];
}

}  // namespace weft::runtime
