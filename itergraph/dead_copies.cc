#include "itergraph/dead_copies.h"

#include "absl/container/flat_hash_set.h"
#include "autograd/base/status.h"
#include "autograd/ir/collectives.h"
#include "autograd/passes/cleanup.h"

namespace weft {
namespace {

bool ChangesNothing(const Node& node) {
  if (!(node.Is("identity") || node.Is("assemble")) || node.num_operands() != 1 || node.pinned())
    return false;
  const Value& from = *node.operand(0);
  const Value& to = *node.result();
  if (from.graph().partitioned()) return from.LayoutOrReplicated() == to.LayoutOrReplicated();
  return !to.layout() || from.layout() == to.layout();
}

// What `value` is a copy of, after any trips in and out of the device's memory.
const Value* BeforeOffloading(const Value* value) {
  while (value->producer() != nullptr && IsWait(*value->producer())) {
    const Node& start = *AwaitedBy(*value->producer());
    if (!IsLocalCopy(start)) break;
    value = start.operand(0);
  }
  return value;
}

absl::StatusOr<bool> RemoveDeadCopies(Graph& graph) {
  bool erased = false;
  for (Node* node : graph.NodeList()) {
    if (!ChangesNothing(*node)) continue;
    graph.ReplaceAllUses(node->result(), node->operand(0));
    graph.Erase(node);
    erased = true;
  }
  absl::flat_hash_set<const Value*> unchanged;
  for (int i = 0; i < std::ssize(graph.outputs()); ++i) {
    const Value* target = graph.output_role(i).updates;
    if (BeforeOffloading(graph.outputs()[i]) == target) unchanged.insert(target);
  }
  if (unchanged.empty()) return erased;
  graph.RemoveOutputs([&](const OutputRole& role) { return unchanged.contains(role.updates); });
  WEFT_RETURN_IF_ERROR(DeadCodePass().run(graph).status());
  return true;
}

}  // namespace

Pass RemoveDeadCopiesPass() { return {"remove-dead-copies", RemoveDeadCopies}; }

}  // namespace weft
