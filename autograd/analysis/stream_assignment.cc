#include "autograd/analysis/stream_assignment.h"

#include <algorithm>
#include <map>
#include <tuple>
#include <utility>
#include <vector>

#include "autograd/analysis/slices.h"
#include "autograd/ir/collectives.h"

namespace weft::autograd {

StreamAssignment::StreamAssignment(const Graph& graph) {
  // The op if it is an offload or a reload, the first source and destination, and the mesh axes.
  using Route = std::tuple<const OpDef*, int64_t, int64_t, std::vector<int>>;
  std::map<Route, int> routes;
  for (auto node = graph.nodes().begin(); node != graph.nodes().end(); ++node) {
    if (!node->op().collective) continue;
    const bool awaited_at_once = AwaitedBy(*std::next(node)) == &*node;
    if (awaited_at_once && !IsPointToPoint(*node)) continue;
    std::vector<int> axes;
    for (const Cut& cut : MovedCuts(*node)) axes.push_back(cut.axis);
    std::ranges::sort(axes);
    const Route route(IsLocalCopy(*node) ? &node->op() : nullptr, FirstRankOf(*node->operand(0)),
                      FirstRankOf(*node->result()), std::move(axes));
    transfer_streams_[&*node] = routes.emplace(route, routes.size() + 1).first->second;
  }
  num_streams_ += static_cast<int>(routes.size());
}

int StreamAssignment::StreamOf(const Node& node) const {
  const auto found = transfer_streams_.find(&node);
  return found == transfer_streams_.end() ? 0 : found->second;
}

}  // namespace weft::autograd
