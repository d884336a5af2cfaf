#include "sharding/params/whole_matrices.h"

#include <algorithm>
#include <functional>
#include <ranges>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "autograd/base/status.h"
#include "autograd/ir/builder.h"
#include "autograd/ir/collectives.h"
#include "autograd/ops/ops.h"
#include "autograd/passes/decompose.h"
#include "sharding/completion.h"
#include "sharding/reshard.h"

namespace weft {
namespace {

// The cuts that tell apart the ranks which hold the same shard.
Cuts ReplicaCuts(const Layout& layout) {
  Cuts cuts;
  for (int axis = 0; axis < std::ssize(layout.mesh.axes()); ++axis)
    cuts.push_back(Cut::Along(layout.mesh, axis));
  const Cuts used = layout.AllCuts();
  for (const Cut& cut : used) cuts = Factored(std::move(cuts), cut);
  std::erase_if(cuts, [&](const Cut& cut) {
    return cut.pieces == 1 || IsMicrobatchCut(layout.mesh, cut) || Overlaps(used, cut);
  });
  return cuts;
}

// Nodes that run as one, on their operands stacked along a new first axis.
struct MatrixStack {
  std::vector<Node*> nodes;
  Layout held;    // As the operands lie.
  Layout shared;  // With whole matrices, each on one rank.
  size_t capacity = 0;
  std::vector<Tensor> operands;  // Each as a stack of one.
  Tensor value;                  // The whole stack, as far as it has come.

  bool Takes(const Node& node) const {
    const Node& first = *nodes[0];
    return nodes.size() < capacity && &node.op() == &first.op() &&
           node.origin().stage == first.origin().stage &&
           node.operand(0)->type() == first.operand(0)->type() &&
           node.operand(0)->layout() == first.operand(0)->layout() &&
           node.attributes() == first.attributes();
  }
};

MatrixStack NewStack(const Node& node, const WholeMatrixOptions& options) {
  const Layout own = node.operand(0)->LayoutOrReplicated().Reduced();
  const int64_t batch = node.attr<int64_t>("batch");
  const Shape shard = own.LargestShard(node.operand(0)->shape());
  MatrixStack stack = {.held = own};
  stack.held.axes.insert(stack.held.axes.begin(), AxisLayout());
  stack.shared = stack.held;

  // In this order each cut is a slice or an all-to-all, both ways. In another, it could be a
  // gather.
  Cuts moved = ReplicaCuts(own);
  for (AxisLayout& axis : stack.shared.axes | std::views::drop(1 + batch)) {
    moved.insert(moved.end(), axis.cuts.rbegin(), axis.cuts.rend());
    axis.cuts.clear();
  }
  // An operand that is a stack already, as of experts, takes the cuts that divide it evenly.
  int64_t undivided = batch > 0 ? shard[0] : 1;
  for (const Cut& cut : moved) {
    const bool divides = undivided % cut.pieces == 0;
    if (divides) undivided /= cut.pieces;
    stack.shared.axes[divides ? 1 : 0].cuts.push_back(cut);
  }
  const int64_t ranks = NumPieces(stack.shared.axes[0].cuts);
  const int64_t bytes = std::max<int64_t>(ranks * NumElements(shard) * SizeOf(options.dtype), 1);
  stack.capacity = ranks * std::max<int64_t>(options.stack_bytes / bytes, 1);
  return stack;
}

class MatrixSharer {
 public:
  MatrixSharer(Graph& graph, const WholeMatrixOptions& options)
      : graph_(graph), builder_(&graph), options_(options) {}

  absl::Status Run() {
    FillStacks();
    WEFT_RETURN_IF_ERROR(builder_.status());
    // Where a stack is complete it is sent, the one before is computed, and the third is received.
    const int64_t count = std::ssize(order_);
    for (int64_t turn = 0; count > 0 && turn < count + 2; ++turn) {
      if (turn < count) Send(Enter(turn));
      Node* const place = builder_.insertion_point();
      if (turn >= 1 && turn <= count) Compute(Enter(turn - 1));
      if (turn >= 2) Receive(Enter(turn - 2));
      builder_.InsertBefore(place);
    }
    WEFT_RETURN_IF_ERROR(builder_.status());
    for (const MatrixStack& stack : stacks_) {
      for (Node* node : stack.nodes) graph_.Erase(node);
    }
    return absl::OkStatus();
  }

 private:
  // Also moves the nodes, and all that depends on them, to the end, behind the work on the stacks.
  void FillStacks() {
    absl::flat_hash_set<const Node*> moved;
    const auto is_moved = [&](const Node* node) { return moved.contains(node); };
    for (Node* node : graph_.NodeList()) {
      const bool follows = std::ranges::any_of(node->operands(), is_moved, &Value::producer) ||
                           std::ranges::any_of(node->runs_after(), is_moved);
      if (!follows && !IsWholeMatrixUpdate(*node)) continue;
      if (!follows) Add(*node);
      // The results were whole on every rank, and now lie as the operands do. So should what scales
      // them.
      if (node->op().elementwise && !node->op().view) node->result()->set_layout(std::nullopt);
      moved.insert(node);
      graph_.MoveBefore(node, nullptr);
    }
  }

  void Add(Node& node) {
    auto stack = std::ranges::find_if(stacks_, [&](const auto& each) { return each.Takes(node); });
    if (stack == stacks_.end()) stack = stacks_.insert(stack, NewStack(node, options_));
    builder_.InsertBefore(&node);
    builder_.origin() = node.origin();
    stack->nodes.push_back(&node);
    stack->operands.push_back(Unsqueeze(Cast(builder_.Wrap(node.operand(0)), options_.dtype), 0));
    const size_t index = stack - stacks_.begin();
    std::erase(order_, index);
    order_.push_back(index);
  }

  // The stack whose turn this is. Later nodes go in its stage.
  MatrixStack& Enter(int64_t turn) {
    MatrixStack& stack = stacks_[order_[turn]];
    builder_.origin() = stack.nodes[0]->origin();
    return stack;
  }

  void Send(MatrixStack& stack) {
    builder_.InsertBefore(graph_.Next(stack.operands.back().value()->producer()));
    const Tensor whole = stack.nodes.size() == 1 ? stack.operands[0] : Concat(stack.operands, 0);
    stack.value = Reshard(Mark(whole, stack.held), stack.shared);
  }

  void Compute(MatrixStack& stack) {
    const Node& first = *stack.nodes[0];
    Attributes attributes = first.attributes();
    std::erase_if(attributes, [](const auto& attribute) { return attribute.first == "batch"; });
    attributes.emplace_back("batch", first.attr<int64_t>("batch") + 1);
    const Tensor result = builder_.Op(first.op().name, {stack.value}, attributes);
    stack.value = Reshard(Mark(result, stack.shared), stack.held);
  }

  // Each part is widened only where its node now stands.
  void Receive(const MatrixStack& stack) {
    const std::vector<Tensor> parts = stack.nodes.size() == 1
                                          ? std::vector{stack.value}
                                          : Split(stack.value, 0, Shape(stack.nodes.size(), 1));
    for (size_t i = 0; i < parts.size(); ++i) {
      Value* old = stack.nodes[i]->result();
      builder_.InsertBefore(stack.nodes[i]);
      const Tensor result = Cast(Reshape(parts[i], old->shape()), old->dtype());
      if (result.value() != nullptr) graph_.ReplaceAllUses(old, result.value());
    }
  }

  Graph& graph_;
  Builder builder_;
  WholeMatrixOptions options_;
  std::vector<MatrixStack> stacks_;
  std::vector<size_t> order_;  // The stacks, by the position of their last operand.
};

absl::StatusOr<bool> ShareMatrices(Graph& graph, const WholeMatrixOptions& options) {
  if (std::ranges::none_of(graph.nodes(), IsWholeMatrixUpdate)) return false;
  if (graph.partitioned()) return InvalidArgument("the graph is partitioned already");
  WEFT_RETURN_IF_ERROR(MatrixSharer(graph, options).Run());
  WEFT_RETURN_IF_ERROR(DecomposePass(std::not_fn(IsWholeMatrixUpdate)).run(graph).status());
  return CompletionPass().run(graph);
}

}  // namespace

bool IsWholeMatrixUpdate(const Node& node) {
  return node.origin().part == StepPart::kUpdate && node.HasAttribute(kMatrixRows);
}

Pass ShareMatricesPass(const WholeMatrixOptions& options) {
  return {"share-matrices",
          [options](Graph& graph) { return ShareMatrices(graph, options); },
          {"complete"}};
}

}  // namespace weft
