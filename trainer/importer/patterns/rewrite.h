// What the rewrites of an imported graph share: a sweep over its nodes, and ways to look at them.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "autograd/ir/builder.h"
#include "autograd/ir/graph.h"

namespace weft::trainer {

// Gives values to take the place of the node's results, built before it, or none to leave it.
using Rewrite = absl::FunctionRef<std::vector<Tensor>(Builder&, const Node&)>;

// Offers each node to `rewrite`, in order, so that a node sees its operands already rewritten.
// Returns whether any was replaced. What is left unused stays for dead-code elimination.
absl::StatusOr<bool> RewriteNodes(Graph& graph, Rewrite rewrite);

// The node that makes `x`, if it is of that op.
const Node* MadeBy(Tensor x, std::string_view op);
inline Tensor OperandOf(Tensor user, const Node* node, int index = 0) {
  return user.builder().Wrap(node->operand(index));
}
// If `x` is made by that op, its two operands in both orders.
std::vector<std::pair<Tensor, Tensor>> InEitherOrder(Tensor x, std::string_view op);
// `node`, with other operands and with `changes` to its attributes.
std::vector<Tensor> Rebuilt(Builder& builder, const Node& node, absl::Span<const Tensor> operands,
                            const Attributes& changes = {});

// The values of a constant: one for all elements, or one for each. Null for anything else.
const std::vector<double>* ValuesOf(Tensor x);
// The one number that all of a constant's elements are.
std::optional<double> SplatOf(Tensor x);
// The tensor of which `x` is a broadcast, or else `x`.
Tensor Unbroadcast(Tensor x);

// With extents of 1 in front, up to `rank` axes.
Tensor WithRank(Tensor x, int rank);
// Whether two shapes differ only by axes of extent 1.
bool DifferOnlyInOnes(ShapeView a, ShapeView b);
// For such shapes: reshapes `x`, which broadcasts to `from`, so that it broadcasts alike to `to`.
Tensor ReshapedAlong(Tensor x, ShapeView from, ShapeView to);

}  // namespace weft::trainer
