#include "autograd/passes/precision.h"

#include <algorithm>
#include <ranges>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "autograd/analysis/roles.h"
#include "autograd/base/status.h"
#include "autograd/ir/builder.h"
#include "autograd/ops/ops.h"

namespace weft::autograd {
namespace {

class Narrower {
 public:
  Narrower(Graph& graph, PrecisionPolicy policy)
      : graph_(graph), builder_(&graph), policy_(policy), roles_(graph) {}

  absl::StatusOr<bool> Run() {
    std::vector<Node*> replaced;
    for (Node* node : graph_.NodeList()) {
      builder_.InsertBefore(node);
      builder_.origin() = node->origin();
      if (RunsNarrow(*node)) {
        WEFT_RETURN_IF_ERROR(Replace(*node));
        replaced.push_back(node);
        continue;
      }
      for (int i = 0; i < node->num_operands(); ++i) Restore({node, i}, node->operand(i));
      if (node->op().narrowing == Narrowing::kResultOnly &&
          node->origin().part == StepPart::kForward)
        starts_narrow_.insert(node->result());
    }
    builder_.InsertBefore(nullptr);
    for (int i = 0; i < std::ssize(graph_.outputs()); ++i)
      Restore({nullptr, i}, graph_.outputs()[i]);
    WEFT_RETURN_IF_ERROR(builder_.status());
    for (Node* node : replaced | std::views::reverse) graph_.Erase(node);
    if (replaced.empty()) {
      graph_.AddRemark({std::string(InfoOf(policy_.compute).long_name),
                        "Everything stays in float32: the model has no product, attention or other "
                        "op that starts a narrow value."});
    }
    return !replaced.empty();
  }

 private:
  Value* Latest(Value* value) const {
    const auto found = replacements_.find(value);
    return found == replacements_.end() ? value : found->second;
  }

  bool RunsNarrow(const Node& node) const {
    if (node.origin().part == StepPart::kUpdate) return false;
    const auto narrowed = [&](Value* x) {
      return Latest(x)->dtype() != x->dtype() || starts_narrow_.contains(x);
    };
    const Narrowing narrowing = node.op().narrowing;
    if (narrowing == Narrowing::kAlways) return true;
    if (narrowing == Narrowing::kNever || narrowing == Narrowing::kResultOnly) return false;
    if (narrowing == Narrowing::kUnlessScalar &&
        std::ranges::count(node.operands(), 0, &Value::rank) > 0)
      return false;
    return std::ranges::any_of(node.operands(), narrowed);
  }

  // The terms of a parameter's gradient are added up over microbatches and ranks, so they stay f32.
  bool WantsWideResult(const Node& node) const {
    if (!node.HasAttribute(kWideResult)) return false;
    return node.attr<bool>(kWideResult) || node.op().narrowing == Narrowing::kOperandsOnly ||
           (node.origin().part == StepPart::kBackward && roles_.IsGradient(node.result()));
  }

  absl::Status Replace(const Node& node) {
    const bool wide_result = WantsWideResult(node);
    std::vector<Value*> operands;
    for (int i = 0; i < node.num_operands(); ++i) {
      const bool stays = !IsFloat(node.operand(i)->dtype()) || (wide_result && IsAddend(node, i)) ||
                         std::ranges::count(node.op().wide_operands, i) > 0;
      operands.push_back(As(node.operand(i), stays ? node.operand(i)->dtype() : policy_.compute));
    }
    Attributes attributes = node.attributes();
    if (wide_result) attributes.emplace_back(kWideResult, true);
    WEFT_ASSIGN_OR_RETURN(Node * copy, graph_.AddNode(node.op(), operands, attributes, {},
                                                      builder_.insertion_point()));
    copy->origin() = node.origin();
    graph_.CopyControlEdges(&node, copy);
    for (Value* result : node.results()) {
      Value* narrow = replacements_[result] = copy->result(result->index());
      narrow->set_name(result->name());
      narrow->set_layout(result->layout());
    }
    return absl::OkStatus();
  }

  // Gives a use that stays wide the type that it had before.
  void Restore(Use use, Value* value) {
    if (Latest(value) != value) graph_.SetUse(use, As(value, value->dtype()));
  }

  Value* As(Value* value, DType dtype) {
    Value* latest = Latest(value);
    if (latest->dtype() == dtype) return latest;
    Value*& cast = casts_[latest];
    if (cast == nullptr) cast = Cast(builder_.Wrap(latest), dtype).value();
    return cast;
  }

  Graph& graph_;
  Builder builder_;
  PrecisionPolicy policy_;
  ValueRoles roles_;  // Of the values that the graph began with.
  absl::flat_hash_set<const Value*> starts_narrow_;
  absl::flat_hash_map<const Value*, Value*> replacements_;
  absl::flat_hash_map<const Value*, Value*> casts_;  // To the other of the two types.
};

}  // namespace

Pass MixedPrecisionPass(PrecisionPolicy policy) {
  return {std::string(InfoOf(policy.compute).long_name),
          [policy](Graph& graph) -> absl::StatusOr<bool> {
            if (graph.partitioned()) return InvalidArgument("the graph is partitioned already");
            return policy.mixed() ? Narrower(graph, policy).Run() : false;
          }};
}

}  // namespace weft::autograd
