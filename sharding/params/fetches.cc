#include "sharding/params/fetches.h"

#include <algorithm>

#include "autograd/analysis/roles.h"
#include "autograd/ir/collectives.h"

namespace weft::sharding {
namespace {

// A parameter or state, or a copy of one that a transfer has brought, as from another stage.
bool IsStored(const Value& value) {
  return value.persistent() || (value.producer() != nullptr && IsWait(*value.producer()) &&
                                StoredSource(value) != nullptr);
}

// Whether the node converts a value, as a cast does, for nothing but to be gathered.
bool LeadsOnlyToGathers(const Node& node) {
  return IsConversion(node) && std::ranges::all_of(node.result()->uses(), [](const Use& use) {
           return use.user != nullptr && (Gathers(*use.user) || LeadsOnlyToGathers(*use.user));
         });
}

}  // namespace

bool IsConversion(const Node& node) {
  return node.op().copies && node.op().elementwise && !node.op().view && node.num_operands() == 1;
}

absl::flat_hash_set<const Node*> FetchingNodes(const Graph& graph) {
  absl::flat_hash_set<const Node*> fetching;
  for (const Node& node : graph.nodes()) {
    if (node.num_operands() != 1 || node.has_control_edges()) continue;
    const bool continues = fetching.contains(node.operand(0)->producer());
    const bool moves = CopiesFromHost(node) || Gathers(node) || LeadsOnlyToGathers(node);
    if (moves ? continues || IsStored(*node.operand(0)) : continues && node.op().view)
      fetching.insert(&node);
  }
  return fetching;
}

}  // namespace weft::sharding
