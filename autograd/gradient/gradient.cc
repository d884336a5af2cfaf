#include "autograd/gradient/gradient.h"

#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "autograd/base/status.h"
#include "autograd/ir/op_calls.h"
#include "autograd/ops/ops.h"

namespace weft {
namespace {

class Backward {
 public:
  Backward(Builder& builder, absl::Span<const Tensor> inputs) : builder_(builder) {
    for (const Tensor input : inputs) active_.insert(input.value());
  }

  // Finds the values of `nodes` that depend on the inputs. Only those get gradients.
  void Activate(absl::Span<Node* const> nodes) {
    for (const Node* node : nodes) {
      if (std::ranges::none_of(node->operands(), [&](const Value* x) { return IsActive(x); }))
        continue;
      for (const Value* result : node->results()) {
        if (IsFloat(result->dtype())) active_.insert(result);
      }
    }
  }

  // Adds the term right away, so that "fuse" can fold the addition into the op that made it.
  void Accumulate(const Value* value, Tensor gradient) {
    if (!gradient || !IsActive(value)) return;
    Tensor& total = gradients_[value];
    total = total ? total + gradient : gradient;
  }

  void Propagate(absl::Span<Node* const> nodes) {
    for (size_t i = nodes.size(); i-- > 0 && builder_.status().ok();) Propagate(*nodes[i]);
  }

  Tensor GradientOf(const Value* value) const {
    const auto found = gradients_.find(value);
    return found == gradients_.end() ? Tensor() : found->second;
  }

 private:
  bool IsActive(const Value* value) const { return active_.contains(value); }

  void Propagate(const Node& node) {
    std::vector<Tensor> incoming;
    for (const Value* result : node.results()) incoming.push_back(GradientOf(result));
    while (!incoming.empty() && !incoming.back()) incoming.pop_back();
    std::vector<bool> wanted;
    for (const Value* operand : node.operands()) wanted.push_back(IsActive(operand));
    if (incoming.empty() || std::find(wanted.begin(), wanted.end(), true) == wanted.end()) return;

    builder_.origin() = node.origin();
    const bool rule_applies =
        node.op().gradient && std::ssize(incoming) <= node.op().gradient_results;
    incoming.resize(node.num_results());
    if (rule_applies && ApplyRule(GradientCall(builder_, node, incoming, std::move(wanted))))
      return;
    if (node.op().decompose) return PropagateThroughDecomposition(node, incoming);
    builder_.Fail(InvalidArgument(node.Describe(), " has no gradient"));
  }

  bool ApplyRule(GradientCall call) {
    const Node& node = call.node();
    node.op().gradient(call);
    if (call.declined()) return false;
    for (int i = 0; i < node.num_operands(); ++i) {
      const Tensor gradient = call.outgoing(i);
      if (gradient && gradient.type() != node.operand(i)->type()) {
        builder_.Fail(InvalidArgument(node.Describe(), " gives operand ", i, " a gradient of type ",
                                      gradient.type().ToString()));
      }
      Accumulate(node.operand(i), gradient);
    }
    return true;
  }

  // Differentiates the node's decomposition. The parts that no gradient reads become dead code.
  void PropagateThroughDecomposition(const Node& node, absl::Span<const Tensor> incoming) {
    Graph& graph = builder_.graph();
    const Node* last_old = graph.Previous(builder_.insertion_point());
    const std::vector<Tensor> results =
        node.op().decompose(builder_, node, builder_.Wrap(node.operands()));
    if (!builder_.status().ok()) return;
    std::vector<Node*> added;
    for (Node* next = graph.Next(last_old); next != builder_.insertion_point();
         next = graph.Next(next)) {
      added.push_back(next);
    }
    Activate(added);
    for (size_t i = 0; i < results.size(); ++i) Accumulate(results[i].value(), incoming[i]);
    Propagate(added);
  }

  Builder& builder_;
  absl::flat_hash_set<const Value*> active_;
  absl::flat_hash_map<const Value*, Tensor> gradients_;
};

absl::Status CheckArguments(absl::Span<const Tensor> outputs, absl::Span<const Tensor> seeds,
                            absl::Span<const Tensor> inputs) {
  if (!std::ranges::equal(outputs, seeds, {}, &Tensor::type, &Tensor::type)) {
    return InvalidArgument("each output to differentiate needs one seed of its own type");
  }
  const Graph& graph = outputs[0].builder().graph();
  if (graph.partitioned()) return InvalidArgument("a partitioned graph cannot be differentiated");
  for (const Tensor input : inputs) {
    if (input.value() == nullptr || &input.value()->graph() != &graph || !IsFloat(input.dtype())) {
      return InvalidArgument("gradients exist only for floating-point values of the same graph");
    }
  }
  return absl::OkStatus();
}

}  // namespace

std::vector<Tensor> VectorJacobianProduct(absl::Span<const Tensor> outputs,
                                          absl::Span<const Tensor> seeds,
                                          absl::Span<const Tensor> inputs) {
  std::vector<Tensor> gradients(inputs.size());
  if (outputs.empty()) return gradients;
  Builder& builder = outputs[0].builder();
  builder.Fail(CheckArguments(outputs, seeds, inputs));

  const Origin origin = builder.origin();
  const std::vector<Node*> nodes = builder.graph().NodeList();
  Backward backward(builder, inputs);
  if (builder.status().ok()) {
    backward.Activate(nodes);
    for (size_t i = 0; i < outputs.size(); ++i) backward.Accumulate(outputs[i].value(), seeds[i]);
    backward.Propagate(nodes);
  }
  builder.origin() = origin;
  for (size_t i = 0; i < inputs.size(); ++i) {
    gradients[i] =
        builder.status().ok() ? backward.GradientOf(inputs[i].value()) : Tensor(&builder, nullptr);
  }
  return gradients;
}

std::vector<Tensor> Gradients(Tensor loss, absl::Span<const Tensor> inputs) {
  if (loss.rank() != 0 || !IsFloat(loss.dtype())) {
    loss.builder().Fail(
        InvalidArgument("a loss must be a floating-point scalar, not ", loss.type().ToString()));
  }
  return VectorJacobianProduct({loss}, {ScalarLike(loss, 1)}, inputs);
}

}  // namespace weft
