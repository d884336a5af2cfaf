// Predicts when each node of a partitioned graph runs, by playing out its streams against a cost
// model. The passes place transfers by this, and `weft plan` reports it.
//
// The ranks of a pipeline stage run the same nodes, so one of them stands for all. If an op takes
// one second and the sum three:
//
//   %s = all_reduce %g      stream 1   | all_reduce         |
//   %y = exp %x             stream 0   | exp  | exp  | wait |
//   %z = exp %y                        0      1      2      3
//   %w = wait %s            compute_s = 2, exposed_s = 1
//
// A send starts once both its ranks have reached it. A rank's transfers take turns on each link, in
// the order in which they become ready.
#pragma once

#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "autograd/analysis/cost_model.h"
#include "autograd/ir/graph.h"

namespace weft::autograd {

// Passes allow a transfer this many times its predicted duration. Starting one too early costs
// little, and starting it too late stalls the rank.
inline constexpr double kTransferMargin = 2;

// Times are in seconds from the start of the graph. Editing the graph does not update them.
class Timeline {
 public:
  struct Span {
    const Node* node;
    int stream = 0;      // As in StreamAssignment.
    double reached = 0;  // When the rank's compute stream gets to the node.
    double start = 0;    // Later than that for a transfer that waits for its peer or its link.
    double end = 0;
  };

  struct Rank {
    std::vector<Span> spans;  // In the order in which the rank reaches them.
    double end = 0;
    // These three add up to `end`.
    double compute_s = 0;
    double exposed_s = 0;  // Lost to transfers that were under way.
    double idle_s = 0;     // Spent waiting for another stage to reach a send.
  };

  // The ops and collectives that `is_free` picks take no time, and nor do their waits.
  Timeline(const Graph& graph, const CostModel& costs,
           absl::FunctionRef<bool(const Node&)> is_free);
  Timeline(const Graph& graph, const CostModel& costs)
      : Timeline(graph, costs, [](const Node&) { return false; }) {}

  // By pipeline rank.
  const std::vector<Rank>& ranks() const { return ranks_; }
  double seconds() const;

  // On the rank that holds the node's result, which for a send is the receiver.
  const Span& SpanOf(const Node& node) const;
  // `rank` may also be the sender's.
  const Span& SpanOf(const Node& node, int rank) const;

 private:
  class Simulator;

  // Gives each rank its nodes, with no times yet.
  void ListSpans(const Graph& graph);
  // Where the node is among the spans of `rank`.
  int IndexOf(const Node& node, int rank) const;

  std::vector<Rank> ranks_;
  std::vector<int> indices_;  // By the id of a node's first result.
  absl::flat_hash_map<const Node*, int> sender_indices_;
};

}  // namespace weft::autograd
