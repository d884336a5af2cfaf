// Applies a sharding rule to a node: finds layouts in which the node can run without communication.
//
// Each operand and result in turn proposes its own splits for the rule's letters, and the others
// fill in the letters that are left. The proposal that needs the fewest bytes resharded wins. For
// a product, "mk,kn->mn", with operands <_, tp> and <_, _>:
//
//   the first proposes k = tp   =>   <_, tp>, <tp, _> -> <_, _ | sum tp>
//
// The second operand is only sliced, and the result is a partial sum because it has no k.
#pragma once

#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/types/span.h"
#include "autograd/ir/graph.h"
#include "autograd/ir/layout.h"
#include "sharding/rules/rule.h"

namespace weft {

// A layout for each operand and result of a node.
struct NodeLayouts {
  std::vector<Layout> operands;
  std::vector<Layout> results;

  bool operator==(const NodeLayouts&) const = default;
};

// Whether a result may be left partial over a cut that some operand is partial over.
using KeepPartial =
    absl::FunctionRef<bool(const Term& operand, const Term& result, const Cut& cut)>;

// The layouts, with no unknown axis, in which `node` can run with no transfer and which are the
// cheapest to reach from `given`. Where they equal `given` the rule accepts it; elsewhere they are
// the suggested reshards. Unknown axes cost nothing, so this infers forwards, backwards or both.
// The node runs on the mesh of its first result.
NodeLayouts ApplyRule(const Rule& rule, const Node& node, const NodeLayouts& given,
                      KeepPartial keep_partial);

// The same with the node's own rule, leaving partial all that may be.
NodeLayouts ApplyRule(const Node& node, const NodeLayouts& given);

}  // namespace weft
