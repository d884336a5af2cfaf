// Finds where a model can be cut into blocks: the places where few values are live. In a
// transformer only the residual stream passes from one sublayer to the next, so these are the ends
// of its sublayers. Recomputation and pipeline stages both cut there.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/types/span.h"
#include "autograd/ir/graph.h"

namespace weft::autograd {

struct Crossing {
  int values = 0;
  int64_t bytes = 0;
};

// For the gap after each of `nodes`: the results of those before it that are read after it.
// A value that outlasts several residual blocks, such as an encoder's output or a position bias,
// is left out. It crosses wherever a cut falls among them, so it does not tell one from another.
std::vector<Crossing> Crossings(absl::Span<Node* const> nodes);

// The nodes that read no parameter or state, even through others, and do little arithmetic: masks,
// rotary angles, counts. They are cheaper to repeat than to send or to keep.
absl::flat_hash_set<const Node*> IncidentalNodes(const Graph& graph);

}  // namespace weft::autograd
