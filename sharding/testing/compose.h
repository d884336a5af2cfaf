// A graph taken as one op. Another system's op may be several of Weft's, such as a product that
// broadcasts, and a case is about the whole.
#pragma once

#include "autograd/ir/graph.h"
#include "sharding/apply_rule.h"
#include "sharding/rules/rule.h"

namespace weft::sharding {

// The clause from the graph's inputs to its outputs that its nodes' rules add up to.
Clause ComposeRules(const Graph& graph);

// ApplyRule with that clause.
NodeLayouts ApplyComposedRule(const Graph& graph, const NodeLayouts& given);

}  // namespace weft::sharding
