// How long each value's memory is needed, in the graph's present order.
#pragma once

#include <cstdint>
#include <vector>

#include "autograd/ir/graph.h"

namespace weft::autograd {

// Positions count nodes from 0. Editing the graph invalidates the result.
class Liveness {
 public:
  static constexpr int64_t kBeforeFirstNode = -1;

  explicit Liveness(const Graph& graph);

  // The value whose memory `value` is a view of, or else itself.
  const Value* Owner(const Value* value) const { return owners_[value->id()]; }
  // The last position that reads that memory, through any view. A collective reads its operand
  // until its wait, and an output is needed at `end()`.
  int64_t LastUse(const Value* value) const { return last_use_[Owner(value)->id()]; }
  int64_t end() const { return end_; }

  // The peak total size of the live results' largest shards, if nothing is computed in place.
  int64_t PeakResultBytes() const;

 private:
  std::vector<const Value*> owners_;
  std::vector<int64_t> born_;
  std::vector<int64_t> last_use_;
  int64_t end_ = 0;
};

}  // namespace weft::autograd
