// The loop body of a partitioned step: the nodes that run once for each microbatch.
#pragma once

#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "autograd/ir/graph.h"

namespace weft::pipeline {

// Where there is a microbatch axis, it is the mesh's first.
inline constexpr int kMicrobatchAxisIndex = 0;

class Body {
 public:
  explicit Body(const Graph& graph);

  int microbatches() const { return microbatches_; }
  bool has_axis() const { return has_axis_; }

  // Without a microbatch axis, the body is everything before the update.
  bool Contains(const Value* value) const;
  bool Contains(const Node& node) const { return Contains(node.result()); }
  // Whether `node` is a collective over the microbatch axis, which needs all the microbatches to
  // have run. The sum of a weight's gradients is one.
  bool IsMerge(const Node& node) const;

  // Where a merge sums `a + b`, as for a tied weight, `a` and `b` are each added straight to the
  // running total, so that neither needs a buffer of its own. The addition between them never runs.
  bool IsAbsorbedAdd(const Node& node) const { return absorbed_adds_.contains(&node); }
  absl::Span<const Node* const> MergesOf(const Value* term) const;

 private:
  void FindTerms(const Node& merge);

  bool has_axis_;
  int microbatches_;
  absl::flat_hash_map<const Value*, std::vector<const Node*>> merges_of_;
  absl::flat_hash_set<const Node*> absorbed_adds_;
};

}  // namespace weft::pipeline
