#include "runtime/plan/outline.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <string_view>
#include <tuple>

#include "autograd/analysis/slices.h"
#include "autograd/ir/collectives.h"

namespace weft {
namespace {

int64_t FirstRank(const Value& value) {
  return (value.layout() ? value.layout()->mesh : value.graph().mesh()).RankAt(0);
}

}  // namespace

Outline::Outline(const Graph& graph)
    : graph_(&graph),
      slice_size_(FirstRankOf(graph.mesh(), 1)),
      stops_(graph.partitioned() ? PipelineRanks(graph.mesh()) : 1) {
  SortBySlice();
  ChooseStreams();
}

absl::Span<const Outline::Stop> Outline::StopsOf(int rank) const {
  return stops_[stops_.size() == 1 ? 0 : rank / slice_size_];
}

Stream Outline::StreamOf(const Node& node) const {
  const auto found = aside_.find(&node);
  return found == aside_.end() ? kComputeStream : found->second;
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
      const int64_t slice = stops_.size() > 1 ? FirstRank(*value) / slice_size_ : 0;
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

// Transfers share a stream only if they go in the same direction among the same ranks. So a receive
// that waits for its sender, or a queue of prefetches, delays nothing else.
void Outline::ChooseStreams() {
  using Route = std::tuple<Communication::Path, int64_t, int64_t, std::vector<int>>;
  std::map<Route, Stream> routes;
  for (auto node = graph_->nodes().begin(); node != graph_->nodes().end(); ++node) {
    if (!node->op().collective) continue;
    const bool awaited_at_once = AwaitedBy(*std::next(node)) == &*node;
    if (awaited_at_once && !IsPointToPoint(*node)) continue;
    std::vector<int> axes;
    for (const Cut& cut : MovedCuts(*node)) axes.push_back(cut.axis);
    std::ranges::sort(axes);
    const Route route(
        IsLocalCopy(*node) ? node->op().communication.path : Communication::Path::kWithinMesh,
        FirstRank(*node->operand(0)), FirstRank(*node->result()), std::move(axes));
    aside_[&*node] = routes.emplace(route, routes.size() + 1).first->second;
  }
  streams_ += static_cast<int>(routes.size());
}

}  // namespace weft
