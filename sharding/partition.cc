#include "sharding/partition.h"

#include <algorithm>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_join.h"
#include "autograd/base/status.h"
#include "autograd/ir/builder.h"
#include "sharding/apply_rule.h"
#include "sharding/reshard.h"

namespace weft {
namespace {

// The op returns its operand as it is, and exists only to carry an annotation.
bool IsMark(const Node& node) { return node.op().view && node.op().elementwise; }

class Partitioner {
 public:
  Partitioner(Graph& graph, ShardingNotes* notes)
      : graph_(graph), builder_(&graph), notes_(notes) {}

  absl::Status Run() {
    for (Node* node : graph_.NodeList()) Partition(*node);
    builder_.InsertBefore(nullptr);
    for (int i = 0; i < std::ssize(graph_.outputs()); ++i) {
      Value* output = graph_.outputs()[i];
      const Value* target = graph_.output_role(i).updates;
      if (notes_ != nullptr)
        reason_ = target == nullptr ? "an output must be reduced"
                                    : absl::StrCat("it replaces %", target->name());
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
    for (const Value* operand : node.operands()) given.operands.push_back(BestLayout(operand));
    for (const Value* result : node.results())
      given.results.push_back(result->LayoutOrReplicated());
    const Rule rule = RuleFor(node);
    const NodeLayouts chosen =
        ApplyRule(rule, node, given, [&](const Term&, const Term& result, const Cut& cut) {
          return Overlaps(given.results[result.index].partial, cut);
        });

    if (notes_ != nullptr) reason_ = Reason(node, rule, chosen);
    builder_.origin() = node.origin();
    builder_.InsertBefore(&node);
    for (int i = 0; i < node.num_operands(); ++i) {
      if (node.operand(i)->LayoutOrReplicated() != chosen.operands[i])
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

  // If a partial value has already been reduced for another user, prefer that version.
  Layout BestLayout(const Value* value) const {
    Layout layout = value->LayoutOrReplicated();
    const auto found = layout.partial.empty() ? versions_.end() : versions_.find(value);
    if (found == versions_.end()) return layout;
    for (const Value* version : found->second) {
      if (version->LayoutOrReplicated().partial.empty()) return version->LayoutOrReplicated();
    }
    return layout;
  }

  static std::string Reason(const Node& node, const Rule& rule, const NodeLayouts& chosen) {
    const auto list = [](const std::vector<Layout>& layouts) {
      return absl::StrJoin(
          layouts, " ", [](std::string* out, const Layout& layout) { *out += layout.ToString(); });
    };
    if (IsMark(node))
      return absl::StrCat("%", node.result()->name(), " lies ",
                          node.result()->LayoutOrReplicated().ToString());
    if (rule.size() != 1) return absl::StrCat("the lists of ", node.op().name, " must lie alike");
    return absl::StrCat(node.Describe(), ", with rule ", rule[0].ToString(),
                        ", is cheapest to run as ", list(chosen.operands), " -> ",
                        list(chosen.results), ", and %", node.result()->name(), " lies ",
                        node.result()->LayoutOrReplicated().ToString());
  }

  static Layout OutputLayout(const Value& output) {
    Layout layout = output.LayoutOrReplicated().Reduced();
    const auto over_microbatches = [&](const Cut& cut) {
      return IsMicrobatchCut(layout.mesh, cut);
    };
    for (AxisLayout& axis : layout.axes)
      axis.cuts.erase(std::ranges::find_if(axis.cuts, over_microbatches), axis.cuts.end());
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
      const Value* before = nearest;
      nearest = Emit(step.op, nearest, step.layout);
      if (nearest->producer()->op().collective) nearest = Emit("wait", nearest, step.layout);
      if (notes_ != nullptr) {
        nearest->set_name(absl::StrCat(value->name(), ".", versions.size()));
        (*notes_)[nearest->name()] = {
            absl::StrCat(step.op, " from ", before->LayoutOrReplicated().ToString(), " to ",
                         step.layout.ToString(),
                         step.op == "transfer" ? " on mesh " + step.layout.mesh.ToString() : "",
                         ", because ", reason_)};
      }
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
  ShardingNotes* notes_;
  std::string reason_;  // For the reshards to come, if notes are wanted.
  absl::flat_hash_map<const Value*, std::vector<Value*>> versions_;
};

// Erases the marks, and the layouts that only say "replicated", which is the default.
void EraseMarks(Graph& graph) {
  for (Node* node : graph.NodeList()) {
    if (!IsMark(*node)) continue;
    graph.ReplaceAllUses(node->result(), node->operand(0));
    graph.Erase(node);
  }
  graph.ForEachValue([&](Value& value) {
    const std::optional<Layout>& layout = value.layout();
    if (layout && layout->IsReplicated() && layout->mesh == graph.mesh())
      value.set_layout(std::nullopt);
  });
}

absl::StatusOr<bool> Partition(Graph& graph, ShardingNotes* notes) {
  if (graph.partitioned()) return false;
  WEFT_RETURN_IF_ERROR(Partitioner(graph, notes).Run());
  EraseMarks(graph);
  return true;
}

}  // namespace

Pass PartitionPass(ShardingNotes* notes) {
  return {"partition", [notes](Graph& graph) { return Partition(graph, notes); }, {"complete"}};
}

}  // namespace weft
