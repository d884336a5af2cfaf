#include "runtime/plan/outline.h"

#include <algorithm>
#include <numeric>

#include "autograd/analysis/slices.h"
#include "autograd/ir/collectives.h"

namespace weft {

Outline::Outline(const Graph& graph)
    : graph_(&graph),
      slice_size_(FirstRankOf(graph.mesh(), 1)),
      stops_(graph.partitioned() ? PipelineRanks(graph.mesh()) : 1),
      streams_(graph) {
  SortBySlice();
}

absl::Span<const Outline::Stop> Outline::StopsOf(int rank) const {
  return stops_[stops_.size() == 1 ? 0 : rank / slice_size_];
}

void Outline::SortBySlice() {
  std::vector<Mesh> slices;
  for (int64_t slice = 0; slice < std::ssize(stops_); ++slice) {
    std::vector<int64_t> ranks(stops_.size() > 1 ? slice_size_ : 0);
    std::iota(ranks.begin(), ranks.end(), slice * slice_size_);
    slices.emplace_back(std::vector<MeshAxis>{{"slice", slice_size_}}, std::move(ranks));
  }
  int64_t position = 0;
  for (const Node& node : graph_->nodes()) {
    const auto add_to = [&](std::vector<Stop>& stops) {
      if (stops.empty() || stops.back().node != &node) stops.push_back({&node, position});
    };
    const auto add_for = [&](const Value* value) {
      const int64_t slice = stops_.size() > 1 ? FirstRankOf(*value) / slice_size_ : 0;
      if (stops_.size() > 1 && value->layout() && slices[slice].Contains(value->layout()->mesh)) {
        add_to(stops_[slice]);
      } else {
        std::ranges::for_each(stops_, add_to);
      }
    };
    std::ranges::for_each(node.results(), add_for);
    // A sender has to know where its receiver waits.
    const Node& start = IsWait(node) ? *AwaitedBy(node) : node;
    if (start.op().collective) add_for(start.operand(0));
    ++position;
  }
}

}  // namespace weft
