// Edits that regroup tensors into more or fewer nodes, without changing any result.
#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "autograd/ir/graph.h"

namespace weft::autograd {

// Replaces `update`, where it stands, by one node for each group of its parameters' positions.
// Each position must be in exactly one group, and no group may be empty.
absl::StatusOr<std::vector<Node*>> SplitUpdate(Graph& graph, Node* update,
                                               absl::Span<const std::vector<int>> groups);

// Replaces collectives that can share a bucket by one, which starts before `start_before` and has
// all its waits before `wait_before`. The caller must make sure that this order is valid.
Node* MergeCollectives(Graph& graph, absl::Span<Node* const> collectives, Node* start_before,
                       Node* wait_before);

}  // namespace weft::autograd
