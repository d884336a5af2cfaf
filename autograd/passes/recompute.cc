#include "autograd/passes/recompute.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "autograd/analysis/cost_model.h"
#include "autograd/analysis/cut_points.h"
#include "autograd/ir/collectives.h"
#include "autograd/passes/loss_head.h"

namespace weft::autograd {
namespace {

using Block = std::vector<Node*>;

// A block must free this many times the bytes of its kept output, or it is merged with the next.
constexpr int64_t kLeastSaving = 2;

bool IsForward(const Node& node) { return node.origin().part == StepPart::kForward; }

bool ReadByBackward(const Value& value) {
  return std::ranges::any_of(value.uses(), [](const Use& use) {
    return use.user != nullptr &&
           (!IsForward(*use.user) || (use.user->op().view && ReadByBackward(*use.user->result())));
  });
}

// The forward nodes that depend on the batch and are not incidental.
std::vector<Node*> Activations(Graph& graph) {
  const absl::flat_hash_set<const Node*> incidental = IncidentalNodes(graph);
  absl::flat_hash_set<const Node*> from_batch;
  const auto has_batch = [&](const Value* x) {
    return x->kind() == ValueKind::kInput || from_batch.contains(x->producer());
  };
  std::vector<Node*> nodes;
  for (Node& node : graph.nodes()) {
    if (!IsForward(node) || std::ranges::none_of(node.operands(), has_batch)) continue;
    from_batch.insert(&node);
    if (!incidental.contains(&node)) nodes.push_back(&node);
  }
  return nodes;
}

// By stage.
std::map<int, std::vector<Block>> FindBlocks(Graph& graph) {
  const std::vector<Node*> nodes = Activations(graph);
  if (nodes.empty()) return {};
  const std::vector<Crossing> crossings = Crossings(nodes);
  // A block may end where at most `max_live` values are live. That is usually one, the residual
  // stream, but a long skip connection adds one everywhere. So take a low quantile of the counts.
  std::vector<Crossing> sorted = crossings;
  std::ranges::sort(sorted, {}, &Crossing::values);
  const int max_live = std::max(sorted[static_cast<size_t>(std::sqrt(nodes.size()) / 2)].values, 1);

  std::map<int, std::vector<Block>> blocks;
  Block block;
  int64_t saved = 0;
  for (size_t i = 0; i < nodes.size(); ++i) {
    block.push_back(nodes[i]);
    const std::optional<int> stage = nodes[i]->origin().stage;
    const bool stage_ends = i + 1 == nodes.size() || nodes[i + 1]->origin().stage != stage;
    if (stage_ends ||
        (crossings[i].values <= max_live && saved >= kLeastSaving * crossings[i].bytes)) {
      blocks[stage.value_or(0)].push_back(std::exchange(block, {}));
      saved = 0;
      continue;
    }
    for (const Value* result : nodes[i]->results()) {
      if (!nodes[i]->op().view && ReadByBackward(*result)) saved += result->LargestShardBytes();
    }
  }
  return blocks;
}

// Logits are left to "chunk-loss", which neither keeps nor recomputes them.
absl::flat_hash_set<const Node*> NodesOfLossHeads(Graph& graph) {
  absl::flat_hash_set<const Node*> nodes;
  for (const Value* logits : FindLogits(graph)) {
    const absl::StatusOr<LossHead> head = FindLossHead(graph, *logits);
    if (!head.ok()) continue;
    for (const HeadNode& member : head->nodes) nodes.insert(member.node);
  }
  return nodes;
}

bool CanRecompute(const Node& node) {
  if (node.has_control_edges()) return false;
  if (!node.op().collective) return true;
  const std::optional<int> microbatches = node.result()->graph().mesh().FindAxis(kMicrobatchAxis);
  return node.num_results() == 1 && std::ranges::none_of(MovedCuts(node), [&](const Cut& cut) {
           return cut.axis == microbatches;
         });
}

class Recomputer {
 public:
  explicit Recomputer(Graph& graph) : graph_(graph), loss_heads_(NodesOfLossHeads(graph)) {}

  // Chooses to recompute, and not keep, the values that no forward node outside `block` reads.
  void Drop(const Block& block, bool cheap_only) {
    const absl::flat_hash_set<const Node*> members(block.begin(), block.end());
    const auto leaves = [&](const Use& use) {
      return use.user == nullptr || (IsForward(*use.user) && !members.contains(use.user));
    };
    for (const Node* node : block) {
      if (loss_heads_.contains(node)) continue;
      if (!CanRecompute(*node) || (cheap_only && !IsCheap(*node, members))) continue;
      if (node->op().view && !dropped_.contains(node->operand(0))) continue;
      for (const Value* result : node->results()) {
        if (std::ranges::none_of(result->uses(), leaves)) dropped_.insert(result);
      }
    }
  }

  bool Run() {
    return RecomputeInBackward(graph_, [&](const Value* x) { return dropped_.contains(x); });
  }

 private:
  // Whether the node does little arithmetic, on operands that backward has or recomputes anyway.
  bool IsCheap(const Node& node, const absl::flat_hash_set<const Node*>& members) const {
    // Gathering a recomputed value again, as sequence parallelism must, counts as cheap too.
    if (Gathers(node)) return dropped_.contains(node.operand(0));
    return !node.op().collective && Flops(node) <= static_cast<double>(BytesAccessed(node)) &&
           std::ranges::all_of(node.operands(), [&](const Value* x) {
             return !members.contains(x->producer()) || dropped_.contains(x) || ReadByBackward(*x);
           });
  }

  Graph& graph_;
  absl::flat_hash_set<const Node*> loss_heads_;
  absl::flat_hash_set<const Value*> dropped_;
};

bool Recompute(Graph& graph, const std::function<double(int)>& amount) {
  Recomputer recomputer(graph);
  bool asked = false;
  for (const auto& [stage, blocks] : FindBlocks(graph)) {
    for (size_t i = 0; i < blocks.size(); ++i) {
      const double beyond =
          amount(stage) - static_cast<double>(i) / static_cast<double>(blocks.size());
      if (beyond > 0) recomputer.Drop(blocks[i], /*cheap_only=*/beyond <= kRecomputeCheapOps);
      asked = asked || beyond > kRecomputeCheapOps;
    }
  }
  const bool changed = recomputer.Run();
  if (asked && !changed) {
    graph.AddRemark({"recompute",
                     "Nothing is recomputed: backward reads only the inputs of the model's blocks, "
                     "logits, and values that cannot be computed again."});
  }
  return changed;
}

}  // namespace

bool RecomputeInBackward(Graph& graph, absl::FunctionRef<bool(const Value*)> is_dropped) {
  absl::flat_hash_map<const Node*, Node*> copies;
  const auto recomputed = [&](const auto& self, Value* value, Node* reader) -> Value* {
    if (!is_dropped(value)) return value;
    const Node* node = value->producer();
    if (!copies.contains(node)) {
      std::vector<Value*> operands;
      for (Value* operand : node->operands()) operands.push_back(self(self, operand, reader));
      Node* copy = graph.AddCopy(*node, operands, reader);
      copy->origin().part = StepPart::kBackward;
      copies[node] = copy;
    }
    return copies[node]->result(value->index());
  };
  for (Node* node : graph.NodeList()) {
    if (node->origin().part != StepPart::kBackward) continue;
    for (int i = 0; i < node->num_operands(); ++i) {
      if (is_dropped(node->operand(i)))
        graph.SetUse({node, i}, recomputed(recomputed, node->operand(i), node));
    }
  }
  return !copies.empty();
}

Pass RecomputePass(std::function<double(int stage)> amount) {
  return {"recompute",
          [amount = std::move(amount)](Graph& graph) { return Recompute(graph, amount); }};
}

}  // namespace weft::autograd
