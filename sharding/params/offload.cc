#include "sharding/params/offload.h"

#include <algorithm>
#include <array>
#include <string_view>

#include "absl/container/flat_hash_map.h"
#include "autograd/analysis/roles.h"
#include "autograd/base/status.h"
#include "autograd/ir/collectives.h"
#include "autograd/passes/regroup.h"

namespace weft {
namespace {

struct Kind {
  std::string_view name;
  bool Offload::* field;
};

constexpr std::array<Kind, 3> kKinds = {{{"optimizer", &Offload::optimizer},
                                         {"parameters", &Offload::parameters},
                                         {"activations", &Offload::activations}}};

absl::StatusOr<bool> DivideUpdates(Graph& graph, int64_t bytes) {
  bool changed = false;
  for (Node* node : graph.NodeList()) {
    if (!node->op().update_form) continue;
    std::vector<std::vector<int>> groups;
    int64_t filled = 0;
    for (int i = 0; i < CountUpdated(*node); ++i) {
      const int64_t size = UpdateOperand(*node, 0, i)->type().bytes();
      filled += size;
      if (groups.empty() || filled > bytes) {
        groups.emplace_back();
        filled = size;
      }
      groups.back().push_back(i);
    }
    if (groups.size() == 1) continue;
    WEFT_RETURN_IF_ERROR(autograd::SplitUpdate(graph, node, groups).status());
    changed = true;
  }
  return changed;
}

bool MarkOffloaded(Graph& graph, const Offload& offload) {
  bool any = false;
  const auto mark = [&](Value* value) {
    if (!value->persistent()) return;
    value->set_offloaded(true);
    any = true;
  };
  for (Value* input : graph.inputs()) {
    if (offload.parameters && input->kind() == ValueKind::kParameter) mark(input);
    if (offload.optimizer && IsOptimizerState(*input)) mark(input);
  }
  for (const Node& node : graph.nodes()) {
    if (!offload.optimizer || !node.op().update_form) continue;
    for (int list = 2; list < node.op().update_form(node).lists; ++list) {
      for (int i = 0; i < CountUpdated(node); ++i) mark(UpdateOperand(node, list, i));
    }
  }
  return any;
}

absl::StatusOr<bool> OffloadState(Graph& graph, const Offload& offload) {
  if (!MarkOffloaded(graph, offload)) return false;
  Builder builder(&graph);
  absl::flat_hash_map<const Value*, Value*> reloaded;
  const auto reload = [&](Use use, Value* input) {
    Value*& copy = reloaded[input];
    builder.InsertBefore(use.user);
    if (copy == nullptr) copy = AddLocalCopy(builder, "reload", input);
    graph.SetUse(use, copy);
  };
  for (Node* node : graph.NodeList()) {
    builder.origin() = node->origin();
    for (int i = 0; i < node->num_operands(); ++i) {
      Value* operand = node->operand(i);
      if (operand->persistent() && operand->offloaded() && !CopiesFromHost(*node))
        reload({node, i}, operand);
    }
  }
  for (int i = 0; i < std::ssize(graph.outputs()); ++i) {
    const Value* target = graph.output_role(i).updates;
    const bool stored = target != nullptr && target->offloaded();
    Value* value = graph.outputs()[i];
    if (value->offloaded() == stored) continue;
    if (!stored) {
      reload({nullptr, i}, value);
      continue;
    }
    builder.InsertBefore(graph.Next(value->producer()));
    if (value->producer() != nullptr) builder.origin() = value->producer()->origin();
    graph.SetUse({nullptr, i}, AddLocalCopy(builder, "offload", value));
  }
  WEFT_RETURN_IF_ERROR(builder.status());
  return true;
}

}  // namespace

absl::StatusOr<Offload> OffloadOf(const std::vector<std::string>& kinds) {
  Offload offload;
  for (const std::string& name : kinds) {
    const auto kind = std::ranges::find(kKinds, name, &Kind::name);
    if (kind == kKinds.end()) {
      return InvalidArgument("cannot offload \"", name,
                             "\": there are optimizer, parameters and activations");
    }
    offload.*kind->field = true;
  }
  return offload;
}

std::vector<std::string> KindsOf(const Offload& offload) {
  std::vector<std::string> kinds;
  for (const auto& [name, field] : kKinds) {
    if (offload.*field) kinds.emplace_back(name);
  }
  return kinds;
}

Value* AddLocalCopy(Builder& builder, std::string_view op, Value* value) {
  const Tensor started = builder.Op(op, {builder.Wrap(value)});
  const Tensor finished = builder.Op("wait", {started});
  for (const Tensor copy : {started, finished}) {
    copy.value()->set_layout(value->layout());
    copy.value()->set_offloaded(op == "offload");
  }
  return finished.value();
}

Pass DivideUpdatesPass(int64_t bytes) {
  return {"divide-updates", [bytes](Graph& graph) { return DivideUpdates(graph, bytes); }};
}

Pass OffloadStatePass(const Offload& offload) {
  return {"offload-state",
          [offload](Graph& graph) { return OffloadState(graph, offload); },
          {"partition"}};
}

}  // namespace weft
