#include "sharding/partition.h"

#include <algorithm>
#include <limits>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "autograd/base/status.h"
#include "autograd/ir/builder.h"
#include "sharding/apply_rule.h"
#include "sharding/reshard.h"

namespace weft {
namespace {

class Partitioner {
 public:
  explicit Partitioner(Graph& graph) : graph_(graph), builder_(&graph) {}

  absl::Status Run() {
    for (Node* node : graph_.NodeList()) Partition(*node);
    builder_.InsertBefore(nullptr);
    for (int i = 0; i < std::ssize(graph_.outputs()); ++i) {
      Value* output = graph_.outputs()[i];
      const Value* target = graph_.output_role(i).updates;
      builder_.origin() = output->producer() == nullptr ? Origin() : output->producer()->origin();
      graph_.SetUse({nullptr, i},
                    InLayout(output, target == nullptr ? OutputLayout(*output)
                                                       : target->LayoutOrReplicated()));
    }
    graph_.set_partitioned(true);
    return builder_.status();
  }

 private:
  void Partition(Node& node) {
    NodeLayouts given;
    for (const Value* operand : node.operands())
      given.operands.push_back(operand->LayoutOrReplicated());
    for (const Value* result : node.results())
      given.results.push_back(result->LayoutOrReplicated());
    const NodeLayouts chosen =
        ApplyRule(RuleFor(node), node, given, [&](const Term&, const Term& result, const Cut& cut) {
          return Overlaps(given.results[result.index].partial, cut);
        });

    builder_.origin() = node.origin();
    builder_.InsertBefore(&node);
    for (int i = 0; i < node.num_operands(); ++i) {
      if (given.operands[i] != chosen.operands[i])
        graph_.SetUse({&node, i}, InLayout(node.operand(i), chosen.operands[i]));
    }
    builder_.InsertBefore(graph_.Next(&node));
    for (Value* result : node.results()) {
      const Layout& wanted = given.results[result->index()];
      if (wanted == chosen.results[result->index()]) continue;
      const std::vector<Use> uses(result->uses().begin(), result->uses().end());
      result->set_layout(chosen.results[result->index()]);
      Value* resharded = InLayout(result, wanted);
      for (const Use& use : uses) graph_.SetUse(use, resharded);
      std::vector<Value*> versions = std::move(versions_[result]);
      versions_[resharded] = std::move(versions);
    }
  }

  static Layout OutputLayout(const Value& output) {
    Layout layout = output.LayoutOrReplicated().Reduced();
    for (AxisLayout& axis : layout.axes) {
      axis.cuts.erase(
          std::ranges::find_if(axis.cuts,
                               [&](const Cut& cut) { return IsMicrobatchCut(layout.mesh, cut); }),
          axis.cuts.end());
    }
    return layout;
  }

  // Starts from whichever version of `value` is nearest to `layout`.
  Value* InLayout(Value* value, const Layout& layout) {
    std::vector<Value*>& versions = versions_.try_emplace(value, 1, value).first->second;
    Value* nearest = std::ranges::min(versions, {}, [&](const Value* version) {
      const Layout held = version->LayoutOrReplicated();
      return held == layout ? -1 : ReshardCost(value->type(), held, layout);
    });
    for (const ReshardStep& step : PlanReshard(nearest->LayoutOrReplicated(), layout)) {
      nearest = Emit(step.op, nearest, step.layout);
      if (nearest->producer()->op().collective) nearest = Emit("wait", nearest, step.layout);
      versions.push_back(nearest);
    }
    return nearest;
  }

  Value* Emit(std::string_view op, Value* operand, const Layout& layout) {
    Value* result = builder_.Op(op, {builder_.Wrap(operand)}).value();
    result->set_layout(layout);
    return result;
  }

  Graph& graph_;
  Builder builder_;
  absl::flat_hash_map<const Value*, std::vector<Value*>> versions_;
};

// Marks have done their work, and replicated is what no layout means.
void Tidy(Graph& graph) {
  for (Node* node : graph.NodeList()) {
    if (!node->Is("identity") && !node->Is("stop_gradient")) continue;
    graph.ReplaceAllUses(node->result(), node->operand(0));
    graph.Erase(node);
  }
  graph.ForEachValue([&](Value& value) {
    const std::optional<Layout>& layout = value.layout();
    if (layout && layout->IsReplicated() && layout->mesh == graph.mesh())
      value.set_layout(std::nullopt);
  });
}

absl::StatusOr<bool> Partition(Graph& graph) {
  if (graph.partitioned()) return false;
  WEFT_RETURN_IF_ERROR(Partitioner(graph).Run());
  Tidy(graph);
  return true;
}

}  // namespace

Pass PartitionPass() { return {"partition", Partition, {"complete"}}; }

}  // namespace weft
