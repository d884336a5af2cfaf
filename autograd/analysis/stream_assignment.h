// Which stream each node of a partitioned graph runs on. The runtime plans its streams from this,
// and the timeline predicts them.
#pragma once

#include "absl/container/flat_hash_map.h"
#include "autograd/ir/graph.h"

namespace weft::autograd {

// Stream 0 runs the computation, and any collective whose wait follows it directly. Other transfers
// share a stream only if they go the same way among the same ranks. So a receive that waits for its
// sender, or a queue of prefetches, holds up nothing else. All ranks number the streams alike.
class StreamAssignment {
 public:
  explicit StreamAssignment(const Graph& graph);

  int StreamOf(const Node& node) const;
  int num_streams() const { return num_streams_; }

 private:
  absl::flat_hash_map<const Node*, int> transfer_streams_;
  int num_streams_ = 1;
};

}  // namespace weft::autograd
