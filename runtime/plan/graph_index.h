// What all ranks' plans of one graph have in common: the nodes of each pipeline stage, and the
// stream of each transfer. With it, planning a rank takes time only for that rank's nodes.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/types/span.h"
#include "autograd/analysis/stream_assignment.h"
#include "autograd/ir/graph.h"

namespace weft::runtime {

class GraphIndex {
 public:
  struct Entry {
    const Node* node;
    int64_t position;  // Among all the nodes of the graph.
  };

  // The graph must outlive it unchanged.
  explicit GraphIndex(const Graph& graph);

  const Graph& graph() const { return *graph_; }
  // In order: every node of which the rank may hold an operand or a result.
  absl::Span<const Entry> NodesOf(int rank) const;

  const autograd::StreamAssignment& streams() const { return streams_; }

 private:
  const Graph* graph_;
  int64_t slice_size_;
  std::vector<std::vector<Entry>> nodes_;  // By pipeline rank.
  autograd::StreamAssignment streams_;
};

}  // namespace weft::runtime
