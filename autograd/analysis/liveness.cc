#include "autograd/analysis/liveness.h"

#include <algorithm>

#include "autograd/analysis/memory_profile.h"

namespace weft::autograd {

Liveness::Liveness(const Graph& graph)
    : owners_(graph.value_id_limit()),
      born_(graph.value_id_limit(), kBeforeFirstNode),
      last_use_(graph.value_id_limit(), kBeforeFirstNode) {
  const auto use = [&](const Value* value) { last_use_[Owner(value)->id()] = end_; };
  for (const Value* input : graph.inputs()) owners_[input->id()] = input;
  for (const Node& node : graph.nodes()) {
    for (const Value* result : node.results()) {
      owners_[result->id()] = node.op().view ? Owner(node.operand(0)) : result;
      born_[result->id()] = end_;
      use(result);
    }
    for (const Value* operand : node.operands()) {
      use(operand);
      const Node* start = operand->producer();
      if (start != nullptr && start->op().collective) std::ranges::for_each(start->operands(), use);
    }
    ++end_;
  }
  std::ranges::for_each(graph.outputs(), use);
}

int64_t Liveness::PeakResultBytes() const {
  MemoryProfile memory(end_ + 1);
  for (int64_t id = 0; id < std::ssize(owners_); ++id) {
    const Value* value = owners_[id];
    if (value == nullptr || value->id() != id || value->producer() == nullptr) continue;
    if (!value->offloaded()) memory.Add(born_[id], last_use_[id] + 1, value->LargestShardBytes());
  }
  return memory.Peak();
}

}  // namespace weft::autograd
