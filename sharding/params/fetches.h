// Finds the nodes that gather or reload a parameter or state. They can be repeated at any time, so
// their results need not be kept.
#pragma once

#include "absl/container/flat_hash_set.h"
#include "autograd/ir/graph.h"

namespace weft::sharding {

// An op like `cast`, which gives each element of its operand in another form.
bool IsConversion(const Node& node);

// The reloads and gathers of stored values, conversions on the way to such a gather, their waits,
// and views of what those give.
absl::flat_hash_set<const Node*> FetchingNodes(const Graph& graph);

}  // namespace weft::sharding
