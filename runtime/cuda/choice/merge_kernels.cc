#include "runtime/cuda/choice/merge_kernels.h"

#include <algorithm>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "autograd/base/status.h"
#include "autograd/passes/cleanup.h"
#include "autograd/passes/fold_addends.h"
#include "autograd/passes/fusion_groups.h"
#include "runtime/cuda/choice/grids.h"

namespace weft::runtime::cuda {
namespace {

// A node to make, and what it replaces.
struct Merge {
  std::string op;
  std::vector<Value*> operands;
  Attributes attributes;
  // The nodes to replace. The new one goes at the position of the first of them at which it can
  // run.
  std::vector<Node*> members;
  // The old value that each new result replaces. A null entry is an unused result, which is laid
  // out like the one before it.
  std::vector<Value*> results;
};

bool IsFree(const Node& node) { return !node.has_control_edges() && !node.pinned(); }

bool MayJoin(const Node& anchor, const Node* other) {
  return other != nullptr && IsFree(*other) &&
         autograd::InSamePartOfStep(anchor.origin(), other->origin());
}

template <typename Predicate>
Node* FindReader(const Node& anchor, const Value& value, Predicate wanted) {
  for (const Use& use : value.uses()) {
    if (use.index == 0 && MayJoin(anchor, use.user) && wanted(*use.user)) return use.user;
  }
  return nullptr;
}

Node* OnlyReader(const Node& anchor, const Value& value) {
  return value.uses().size() == 1 && MayJoin(anchor, value.uses()[0].user) ? value.uses()[0].user
                                                                           : nullptr;
}

std::vector<Value*> OperandsOf(const Node& node) {
  return {node.operands().begin(), node.operands().end()};
}

// How many leading axes the node sums in float32, as a bias's gradient does. Otherwise 0.
int SummedRowAxes(const Node& node) {
  if (!node.Is("reduce_sum") || node.attr<bool>("keep_dims") ||
      node.result()->dtype() != DType::kF32)
    return 0;
  const std::optional<RowForm> form = node.op().row_form(node);
  return form && form->sums_rows ? form->row_axes : 0;
}

std::optional<Merge> NormGradients(Node& node, const std::string& norm, bool centred) {
  const absl::Span<Value* const> saved = node.operands().first(centred ? 4 : 3);
  Node* weight_grad = FindReader(node, *saved[0], [&](const Node& reader) {
    return reader.Is(norm + "_weight_grad") && reader.operands() == saved;
  });
  if (weight_grad == nullptr) return std::nullopt;
  const Value& d_weight = *weight_grad->result();
  if (d_weight.LargestShard() != d_weight.shape() ||
      !FitsNormGrads(NumElements(d_weight.shape()), centred))
    return std::nullopt;
  Merge merge = {.op = norm + "_grads",
                 .operands = OperandsOf(node),
                 .members = {&node, weight_grad},
                 .results = {node.result(), weight_grad->result()}};
  if (!centred) return merge;
  for (const Value* summed : {saved[0], node.result()}) {
    Node* sum = FindReader(node, *summed, [&](const Node& reader) {
      return SummedRowAxes(reader) > 0 && SummedRowAxes(reader) == saved[2]->rank();
    });
    if (sum != nullptr) merge.members.push_back(sum);
    merge.results.push_back(sum != nullptr ? sum->result() : nullptr);
  }
  return merge;
}

std::optional<Merge> RmsNormGradients(Node& node) { return NormGradients(node, "rms_norm", false); }
std::optional<Merge> LayerNormGradients(Node& node) {
  return NormGradients(node, "layer_norm", true);
}

std::optional<Merge> WithSumOfRows(Node& node) {
  Node* sum = FindReader(node, *node.result(), SummedRowAxes);
  if (sum == nullptr) return std::nullopt;
  Attributes attributes = node.attributes();
  attributes.emplace_back("row_axes", int64_t{SummedRowAxes(*sum)});
  return Merge{node.op().name + "_and_sum",
               OperandsOf(node),
               attributes,
               {&node, sum},
               {node.result(), sum->result()}};
}

std::optional<Merge> WithResidual(Node& dropout) {
  std::vector<Node*> members = {&dropout};
  Node* next = OnlyReader(dropout, *dropout.result());
  if (next != nullptr && next->Is("cast") && next->result()->dtype() == DType::kF32) {
    members.push_back(next);
    next = OnlyReader(dropout, *next->result());
  }
  if (next == nullptr || !next->Is("add")) return std::nullopt;
  const Value& term = *members.back()->result();
  Value* residual = next->operand(next->operand(0) == &term ? 1 : 0);
  if (residual->type() != term.type() || residual->layout() != dropout.result()->layout())
    return std::nullopt;
  members.push_back(next);
  return Merge{"residual_dropout",
               {dropout.operand(0), dropout.operand(1), residual},
               dropout.attributes(),
               members,
               {next->result()}};
}

std::optional<Merge> DropoutWithReader(Node& dropout) {
  const std::optional<Merge> merge = WithResidual(dropout);
  return merge ? merge : WithSumOfRows(dropout);
}

// Merges the loss's statistics with their gradient. That is not possible over a split vocabulary,
// where the ranks must combine their statistics in between.
std::optional<Merge> LossWithGradient(Node& grad) {
  Node* stats = grad.operand(2)->producer();
  const Value& logits = *grad.operand(0);
  if (!MayJoin(grad, stats) || !stats->Is("softmax_stats") || grad.operand(2)->index() != 0 ||
      stats->operands() != grad.operands().first(2) ||
      logits.LargestShard().back() != logits.shape().back())
    return std::nullopt;
  return Merge{.op = "softmax_stats_and_grad",
               .operands = {grad.operand(0), grad.operand(1), grad.operand(3), grad.operand(4)},
               .members = {stats, &grad},
               .results = {grad.result(), stats->result(0), stats->result(1)}};
}

// The nodes that read a value, directly or through views. Null stands for the graph's caller.
void AddReaders(const Value& value, std::vector<Node*>& readers) {
  for (const Use& use : value.uses()) {
    if (autograd::IsUnitView(use.user)) {
      AddReaders(*use.user->result(), readers);
    } else if (std::ranges::count(readers, use.user) == 0) {
      readers.push_back(use.user);
    }
  }
}

// Whether the first three of `values` are views of a node's three results, in order.
bool AreResultsOf(const Node& node, absl::Span<Value* const> values) {
  return values.size() >= 3 &&
         std::ranges::equal(values.first(3), node.results(), {}, autograd::BehindViews);
}

// Rewrites `attention` to read q, k and v from the one tensor that `split` divides into them.
std::optional<Merge> OnWholeQkv(const Node& split, Node* attention) {
  Value* qkv = split.operand(0);
  const Shape& s = qkv->shape();
  if (attention == nullptr || !IsFree(*attention) || !AreResultsOf(split, attention->operands()) ||
      attention->operand(0)->shape() != Shape{s[0], s[1], s[3], 1, s[4]})
    return std::nullopt;
  Merge merge = {"qkv_" + attention->op().name, {qkv}, attention->attributes(), {attention}};
  std::ranges::copy(attention->operands().subspan(3), std::back_inserter(merge.operands));
  if (attention->Is("attention")) {
    merge.results = {attention->result(0), attention->result(1)};
    return merge;
  }
  if (!attention->Is("attention_grad") || !attention->attr<bool>("in_place")) return std::nullopt;
  std::vector<Node*> readers;
  for (const Value* gradient : attention->results()) AddReaders(*gradient, readers);
  if (readers.size() != 1 || !MayJoin(*attention, readers[0])) return std::nullopt;
  Node& concat = *readers[0];
  if (!concat.Is("concat") || concat.result()->type() != qkv->type() ||
      concat.num_operands() != 3 || concat.operand(0)->type() != split.result()->type() ||
      !AreResultsOf(*attention, concat.operands()))
    return std::nullopt;
  merge.members.push_back(&concat);
  merge.results = {concat.result()};
  return merge;
}

// Rewrites either all of the split's readers or none. If the split had to stay, q, k and v would be
// in memory twice.
std::vector<Merge> ReadersOfQkv(const Node& split) {
  const Value& qkv = *split.operand(0);
  if (qkv.rank() != 5 || qkv.shape()[2] != 3 || qkv.LargestShard()[2] != 3 ||
      split.num_results() != 3 || split.result()->shape()[2] != 1)
    return {};
  std::vector<Node*> readers;
  for (const Value* part : split.results()) AddReaders(*part, readers);
  std::vector<Merge> merges;
  for (Node* reader : readers) {
    std::optional<Merge> merge = OnWholeQkv(split, reader);
    if (!merge) return {};
    merges.push_back(*std::move(merge));
  }
  return merges;
}

// Finds the merge, if any, whose pattern is anchored at `node`.
std::optional<Merge> MatchAt(Node& node) {
  using Pattern = std::optional<Merge> (*)(Node&);
  static const auto* const kPatterns =
      new std::map<std::string_view, Pattern>{{"rms_norm_grad", RmsNormGradients},
                                              {"rms_norm_grad_add", RmsNormGradients},
                                              {"layer_norm_grad", LayerNormGradients},
                                              {"layer_norm_grad_add", LayerNormGradients},
                                              {"gelu_grad", WithSumOfRows},
                                              {"dropout", DropoutWithReader},
                                              {"softmax_stats_grad", LossWithGradient}};
  const auto pattern = kPatterns->find(node.op().name);
  return pattern != kPatterns->end() && IsFree(node) ? pattern->second(node) : std::nullopt;
}

// Follows `value` back through local copies to the `sum_squares` that makes it. Null if there is
// none, or if a value on the way has another reader.
Node* SquaresBehind(const Node& anchor, const Value& value) {
  Node* node = value.producer();
  if (value.uses().size() != 1 || !MayJoin(anchor, node)) return nullptr;
  if (node->Is("sum_squares")) return node;
  const bool passes = node->op().copies && !node->op().collective && node->num_operands() == 1 &&
                      node->operand(0)->dtype() == value.dtype();
  return passes ? SquaresBehind(anchor, *node->operand(0)) : nullptr;
}

class KernelMerger {
 public:
  explicit KernelMerger(Graph& graph) : graph_(graph) {
    for (const Node& node : graph.nodes()) positions_.emplace(&node, std::ssize(positions_));
  }

  absl::StatusOr<bool> Run() {
    std::vector<Node*> sums;
    // Old nodes stay until the end, so that the list of them stays valid.
    for (Node* node : graph_.NodeList()) {
      if (const std::optional<Merge> merge = MatchAt(*node)) WEFT_RETURN_IF_ERROR(Apply(*merge));
      if (node->Is("split")) WEFT_RETURN_IF_ERROR(MergeQkv(*node));
      if (node->Is("reduce_sum") && node->result()->rank() == 0) sums.push_back(node);
    }
    for (Node* sum : sums) WEFT_RETURN_IF_ERROR(MergeSquares(*sum));
    // What was replaced is dead now, and so are the views and splits that only it read.
    bool changed = !replaced_.empty();
    if (changed) WEFT_RETURN_IF_ERROR(DeadCodePass().run(graph_).status());
    for (Node& node : graph_.nodes()) {
      if (!node.Is("attention_grad") || !node.attr<bool>("in_place")) continue;
      node.SetAttribute("in_place", false);
      changed = true;
    }
    return changed;
  }

 private:
  int64_t PositionOf(const Node* node) const { return positions_.at(node); }

  // Whether the operands are ready at `place`, and nothing reads a result before it.
  bool CanRunAt(const Merge& merge, const Node* place) const {
    const auto is_ready = [&](const Value* x) {
      return x->producer() == nullptr || (PositionOf(x->producer()) < PositionOf(place) &&
                                          std::ranges::count(merge.members, x->producer()) == 0);
    };
    const auto comes_later = [&](const Use& use) {
      return use.user == nullptr || replaced_.contains(use.user) ||
             std::ranges::count(merge.members, use.user) > 0 ||
             PositionOf(use.user) > PositionOf(place);
    };
    return std::ranges::all_of(merge.operands, is_ready) &&
           std::ranges::all_of(merge.results, [&](const Value* y) {
             return y == nullptr || std::ranges::all_of(y->uses(), comes_later);
           });
  }

  absl::Status Apply(const Merge& merge) {
    const auto is_taken = [&](const Node* node) { return replaced_.contains(node); };
    const auto place =
        std::ranges::find_if(merge.members, [&](const Node* at) { return CanRunAt(merge, at); });
    if (place == merge.members.end() || std::ranges::any_of(merge.members, is_taken))
      return absl::OkStatus();
    WEFT_ASSIGN_OR_RETURN(Node * merged, Add(merge.op, merge.operands, merge.attributes, **place));
    for (Value* result : merged->results()) {
      Value* old = merge.results[result->index()];
      result->set_layout((old != nullptr ? old : merged->result(result->index() - 1))->layout());
      if (old == nullptr) continue;
      result->set_name(old->name());
      graph_.ReplaceAllUses(old, result);
    }
    replaced_.insert(merge.members.begin(), merge.members.end());
    return absl::OkStatus();
  }

  absl::Status MergeQkv(const Node& split) {
    // Merge the later nodes first. A gradient's merge has the forward node's results as operands,
    // so those must not have been replaced yet.
    std::vector<Merge> merges = ReadersOfQkv(split);
    std::ranges::sort(merges, std::greater(),
                      [&](const Merge& merge) { return PositionOf(merge.members[0]); });
    for (const Merge& merge : merges) {
      WEFT_RETURN_IF_ERROR(Apply(merge));
    }
    return absl::OkStatus();
  }

  // `sum` adds up a stack of scalars, as the gradient norm does. Each group of `sum_squares` in the
  // stack that have the same layout becomes one `total_squares`. That feeds the entry of the
  // group's last member, and the other entries are dropped.
  absl::Status MergeSquares(Node& sum) {
    Node* stack = sum.operand(0)->producer();
    if (!IsFree(sum) || !MayJoin(sum, stack) || !stack->Is("concat") ||
        OnlyReader(sum, *stack->result()) != &sum || stack->result()->dtype() != DType::kF32)
      return absl::OkStatus();
    std::vector<std::vector<Node*>> groups;
    for (Value* term : stack->operands()) {
      Node* squares = SquaresBehind(sum, *term);
      if (squares == nullptr) continue;
      auto group = std::ranges::find_if(groups, [&](const std::vector<Node*>& others) {
        return others[0]->result()->layout() == squares->result()->layout();
      });
      if (group == groups.end()) group = groups.emplace(group);
      group->push_back(squares);
    }
    for (std::vector<Node*>& group : groups) {
      if (group.size() == 1) continue;
      std::ranges::sort(group, {}, [&](const Node* node) { return PositionOf(node); });
      std::vector<Value*> operands;
      operands.reserve(group.size());
      for (const Node* squares : group) operands.push_back(squares->operand(0));
      WEFT_RETURN_IF_ERROR(Replace(*group.back(), "total_squares", operands));
      group.pop_back();
      for (const Node* node : group) {
        for (; node != stack; node = node->result()->uses()[0].user) replaced_.insert(node);
      }
    }
    std::vector<Value*> kept;
    std::ranges::copy_if(stack->operands(), std::back_inserter(kept),
                         [&](const Value* term) { return !replaced_.contains(term->producer()); });
    if (std::ssize(kept) == stack->num_operands()) return absl::OkStatus();
    WEFT_ASSIGN_OR_RETURN(Node * shorter, Add("concat", kept, stack->attributes(), *stack));
    shorter->result()->set_layout(stack->result()->layout());
    replaced_.insert(stack);
    return Replace(sum, "reduce_sum", {shorter->result()}, sum.attributes());
  }

  absl::Status Replace(Node& old, std::string_view op, absl::Span<Value* const> operands,
                       const Attributes& attributes = {}) {
    WEFT_ASSIGN_OR_RETURN(Node * node, Add(op, operands, attributes, old));
    node->result()->set_layout(old.result()->layout());
    graph_.ReplaceAllUses(old.result(), node->result());
    replaced_.insert(&old);
    return absl::OkStatus();
  }

  absl::StatusOr<Node*> Add(std::string_view op, absl::Span<Value* const> operands,
                            const Attributes& attributes, Node& place) {
    WEFT_ASSIGN_OR_RETURN(Node * node,
                          graph_.AddNode(*FindOp(op), operands, attributes, {}, &place));
    node->origin() = place.origin();
    positions_.emplace(node, PositionOf(&place));
    return node;
  }

  Graph& graph_;
  absl::flat_hash_map<const Node*, int64_t> positions_;
  absl::flat_hash_set<const Node*> replaced_;
};

}  // namespace

Pass MergeKernelsPass() {
  return {"merge-kernels", [](Graph& graph) -> absl::StatusOr<bool> {
            // Fold additions first, so that a norm's gradient includes its addend when it is
            // merged.
            const bool folded = autograd::FoldAddends(graph);
            WEFT_ASSIGN_OR_RETURN(const bool merged, KernelMerger(graph).Run());
            return folded || merged;
          }};
}

}  // namespace weft::runtime::cuda
