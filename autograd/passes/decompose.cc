#include "autograd/passes/decompose.h"

#include <utility>
#include <vector>

#include "autograd/base/status.h"
#include "autograd/ir/builder.h"

namespace weft {
namespace {

// The new nodes take the place of `node` in the order.
absl::Status Decompose(Graph& graph, Node* node) {
  if (!node->op().decompose)
    return InvalidArgument(node->Describe(), " is not supported and has no decomposition");
  if (graph.partitioned())
    return InvalidArgument(node->Describe(), " must be decomposed before partitioning");
  Builder builder(&graph);
  builder.InsertBefore(node);
  builder.origin() = node->origin();
  const Node* previous = graph.Previous(node);
  std::vector<Tensor> results =
      node->op().decompose(builder, *node, builder.Wrap(node->operands()));
  WEFT_RETURN_IF_ERROR(WithContext(builder.status(), node->Describe()));
  if (!std::ranges::equal(results, node->results(), {}, &Tensor::type, &Value::type)) {
    return InvalidArgument("the decomposition of ", node->Describe(), " gives other types");
  }
  for (Value* old : node->results()) {
    Tensor result = results[old->index()];
    if (old->layout()) {
      result = builder.Op("identity", {result});
      result.value()->set_layout(old->layout());
    }
    if (result.value()->name().empty()) result.value()->set_name(old->name());
    graph.ReplaceAllUses(old, result.value());
  }
  for (Node* added = graph.Next(previous); added != node; added = graph.Next(added)) {
    graph.CopyControlEdges(node, added);
  }
  graph.Erase(node);
  return absl::OkStatus();
}

}  // namespace

Pass DecomposePass(std::function<bool(const Node&)> supported) {
  return {"decompose", [supported = std::move(supported)](Graph& graph) -> absl::StatusOr<bool> {
            bool changed = false;
            const Node* done = nullptr;
            while (Node* node = graph.Next(done)) {
              if (supported(*node)) {
                done = node;
                continue;
              }
              WEFT_RETURN_IF_ERROR(Decompose(graph, node));
              changed = true;
            }
            return changed;
          }};
}

}  // namespace weft
