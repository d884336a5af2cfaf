#include "trainer/importer/patterns/rewrite.h"

#include <algorithm>
#include <string>

#include "autograd/base/status.h"
#include "autograd/ops/ops.h"
#include "autograd/ops/shapes.h"

namespace weft::trainer {

absl::StatusOr<bool> RewriteNodes(Graph& graph, Rewrite rewrite) {
  Builder builder(&graph);
  bool changed = false;
  for (Node* node : graph.NodeList()) {
    if (std::ranges::all_of(node->results(),
                            [](const Value* each) { return each->uses().empty(); }))
      continue;
    builder.InsertBefore(node);
    const std::vector<Tensor> results = rewrite(builder, *node);
    WEFT_RETURN_IF_ERROR(WithContext(builder.status(), node->Describe()));
    if (results.empty()) continue;
    if (!std::ranges::equal(results, node->results(), {}, &Tensor::type, &Value::type))
      return absl::InternalError(node->Describe() + ": a rewrite changed its type");
    for (Value* old : node->results()) graph.ReplaceAllUses(old, results[old->index()].value());
    graph.Erase(node);
    changed = true;
  }
  return changed;
}

const Node* MadeBy(Tensor x, std::string_view op) {
  const Node* producer = x.value() == nullptr ? nullptr : x.value()->producer();
  return producer != nullptr && producer->Is(op) ? producer : nullptr;
}

std::vector<std::pair<Tensor, Tensor>> InEitherOrder(Tensor x, std::string_view op) {
  const Node* node = MadeBy(x, op);
  if (node == nullptr) return {};
  const Tensor a = OperandOf(x, node, 0);
  const Tensor b = OperandOf(x, node, 1);
  return {{a, b}, {b, a}};
}

std::vector<Tensor> Rebuilt(Builder& builder, const Node& node, absl::Span<const Tensor> operands,
                            const Attributes& changes) {
  Attributes attributes = node.attributes();
  for (const auto& change : changes) {
    std::erase_if(attributes, [&](const auto& old) { return old.first == change.first; });
    attributes.push_back(change);
  }
  return builder.MultiOp(node.op().name, operands, attributes, node.num_results());
}

const std::vector<double>* ValuesOf(Tensor x) {
  const Node* constant = MadeBy(x, "constant");
  return constant == nullptr ? nullptr : &constant->attr<std::vector<double>>("values");
}

std::optional<double> SplatOf(Tensor x) {
  const std::vector<double>* values = ValuesOf(x);
  return values != nullptr && values->size() == 1 ? std::optional(values->front()) : std::nullopt;
}

Tensor Unbroadcast(Tensor x) {
  if (const Node* broadcast = MadeBy(x, "broadcast")) return OperandOf(x, broadcast);
  return x.rank() > 0 && SplatOf(x) ? ScalarLike(x, *SplatOf(x)) : x;
}

Tensor WithRank(Tensor x, int rank) {
  return Reshape(x, Join(Shape(std::max(rank - x.rank(), 0), 1), x.shape()));
}

bool DifferOnlyInOnes(ShapeView a, ShapeView b) {
  const auto without_ones = [](ShapeView shape) {
    Shape extents;
    std::ranges::remove_copy(shape, std::back_inserter(extents), 1);
    return extents;
  };
  return without_ones(a) == without_ones(b);
}

Tensor ReshapedAlong(Tensor x, ShapeView from, ShapeView to) {
  const Shape own = Join(Shape(from.size() - x.rank(), 1), x.shape());
  Shape shape(to.size(), 1);
  size_t source = 0;
  for (size_t axis = 0; axis < to.size(); ++axis) {
    if (to[axis] == 1) continue;
    while (from[source] == 1) ++source;
    shape[axis] = own[source++];
  }
  return Reshape(x, shape);
}

}  // namespace weft::trainer
