#include "sharding/params/table.h"

#include <algorithm>

#include "autograd/analysis/liveness.h"
#include "autograd/ir/collectives.h"

namespace weft {

ParameterTable::ParameterTable(const Graph& graph, int64_t rank)
    : graph_(&graph), roles_(graph), ids_(graph.inputs().size()) {
  for (const Value* input : graph.inputs()) {
    if (input->kind() != ValueKind::kParameter) continue;
    const std::optional<Window> window = input->WindowOn(rank);
    const int id = ids_[input->index()] = static_cast<int>(records_.size());
    records_.push_back({.id = id,
                        .input = input,
                        .name = input->name(),
                        .full_shape = input->shape(),
                        .local_shape = window ? std::optional(window->shape) : std::nullopt,
                        .dtype = input->dtype(),
                        .devices = input->LayoutOrReplicated().mesh,
                        .offloaded = input->offloaded()});
  }
  NoteReads(graph);
  for (const Node& node : graph.nodes()) {
    for (int i = 0; node.op().update_form && i < CountUpdated(node); ++i) {
      const ParameterRecord* record = Find(UpdateOperand(node, 0, i));
      if (record != nullptr) records_[record->id].gradient = UpdateOperand(node, 1, i);
    }
  }
}

void ParameterTable::NoteReads(const Graph& graph) {
  const autograd::Liveness liveness(graph);
  std::vector<const Node*> nodes;
  for (const Node& node : graph.nodes()) nodes.push_back(&node);
  nodes.push_back(nullptr);
  for (const Node& node : graph.nodes()) {
    if (node.op().view || node.origin().part == StepPart::kUpdate) continue;
    for (const Value* operand : node.operands()) {
      const Node* gather = liveness.Owner(operand)->producer();
      if (gather == nullptr || !Gathers(*gather) || RoleOf(operand) != ValueRole::kParameterCopy)
        continue;
      ParameterRecord& record = records_[Find(operand)->id];
      std::vector<GatheredCopy>& copies =
          node.origin().part == StepPart::kForward ? record.forward : record.backward;
      if (copies.empty() || copies.back().gather != gather)
        copies.push_back({gather, nodes[liveness.LastUse(operand)]});
    }
  }
}

const ParameterRecord* ParameterTable::Find(const Value* value) const {
  if (value == nullptr || &value->graph() != graph_) return nullptr;
  const Value* parameter = roles_.ParameterOf(value);
  return parameter == nullptr ? nullptr : &records_[ids_[parameter->index()]];
}

const ParameterRecord* ParameterTable::FindByName(std::string_view name) const {
  const auto found = std::ranges::find(records_, name, &ParameterRecord::name);
  return found == records_.end() ? nullptr : &*found;
}

}  // namespace weft
