#include "autograd/passes/cleanup.h"

#include <algorithm>
#include <bit>
#include <ranges>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/hash/hash.h"
#include "autograd/ir/collectives.h"
#include "autograd/ops/convolution.h"

namespace weft {
namespace {

bool EraseDeadNodes(Graph& graph) {
  const auto is_read = [](const Value* value) { return !value->uses().empty(); };
  bool changed = false;
  for (Node* node : graph.NodeList() | std::views::reverse) {
    if (node->pinned() || std::ranges::any_of(node->results(), is_read)) continue;
    // Every result of a bucket needs its wait, even if nothing reads it.
    if (IsWait(*node) && AwaitedBy(*node)->num_results() > 1) continue;
    graph.Erase(node);
    changed = true;
  }
  return changed;
}

// Numbers compare by their bits, so that 0 and -0 stay apart.
std::vector<uint64_t> NumberBits(const Node& node) {
  std::vector<uint64_t> bits;
  for (const auto& [name, attribute] : node.attributes()) {
    if (const auto* numbers = std::get_if<std::vector<double>>(&attribute)) {
      for (const double number : *numbers) bits.push_back(std::bit_cast<uint64_t>(number));
    }
  }
  return bits;
}

struct ComputationHash {
  size_t operator()(const Node* node) const {
    return absl::HashOf(&node->op(), node->operands(), node->result()->shape(), NumberBits(*node),
                        node->origin().microbatch);
  }
};

struct SameComputation {
  bool operator()(const Node* a, const Node* b) const {
    return &a->op() == &b->op() && a->operands() == b->operands() &&
           a->attributes() == b->attributes() && NumberBits(*a) == NumberBits(*b) &&
           a->origin().stage == b->origin().stage &&
           a->origin().microbatch == b->origin().microbatch &&
           std::ranges::equal(a->results(), b->results(), {}, &Value::layout, &Value::layout);
  }
};

bool MergeCommonNodes(Graph& graph) {
  bool changed = false;
  absl::flat_hash_set<Node*, ComputationHash, SameComputation> seen;
  for (Node* node : graph.NodeList()) {
    if (node->has_control_edges() || node->pinned() || node->op().collective ||
        !node->regions().empty())
      continue;
    const auto [first, is_new] = seen.insert(node);
    if (is_new) continue;
    for (Value* result : node->results())
      graph.ReplaceAllUses(result, (*first)->result(result->index()));
    graph.Erase(node);
    changed = true;
  }
  return changed;
}

bool DisableDropout(Graph& graph) {
  bool changed = false;
  for (Node& node : graph.nodes()) {
    for (const auto& region : node.regions()) changed = DisableDropout(*region) || changed;
    const auto turn_off = [&]<typename T>(std::string_view attribute, T off) {
      if (!node.HasAttribute(attribute) || node.attr<T>(attribute) == off) return;
      node.SetAttribute(attribute, off);
      changed = true;
    };
    turn_off(kDropoutRate, 0.0);
    turn_off(kTraining, false);
  }
  return changed;
}

}  // namespace

Pass DeadCodePass() { return {"dce", EraseDeadNodes}; }
Pass CommonSubexpressionPass() { return {"cse", MergeCommonNodes}; }
Pass DisableDropoutPass() { return {"disable-dropout", DisableDropout}; }

}  // namespace weft
