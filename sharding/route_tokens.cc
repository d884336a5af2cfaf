#include "sharding/route_tokens.h"

#include <algorithm>
#include <map>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "autograd/base/status.h"
#include "autograd/ir/builder.h"
#include "autograd/ir/collectives.h"
#include "autograd/ops/experts.h"
#include "autograd/ops/ops.h"
#include "autograd/passes/cleanup.h"
#include "sharding/reshard.h"

namespace weft {
namespace {

using Of = autograd::ExpertOperands;

// The nodes that read the same tokens, choices and weights.
struct ExpertLayer {
  Node* forward = nullptr;
  Node* input_grad = nullptr;
  std::vector<Node*> weight_grads;
};

// Whether a gradient's node has the operands and the stage of `forward`.
bool Follows(const Node& node, const Node& forward) {
  return node.op().grouped_product && node.num_operands() == Of::kFirstCache &&
         node.operands().first(Of::kIncoming) == forward.operands() &&
         node.origin().stage == forward.origin().stage;
}

ExpertLayer LayerOf(Node& forward, const absl::flat_hash_map<const Node*, int64_t>& positions) {
  std::vector<Node*> readers;
  for (const Use& use : forward.operand(Of::kChoices)->uses()) {
    if (use.user != nullptr && Follows(*use.user, forward)) readers.push_back(use.user);
  }
  std::ranges::sort(readers, {}, [&](const Node* node) { return positions.at(node); });
  ExpertLayer layer = {&forward};
  for (Node* node : readers) {
    if (!node->HasAttribute("of")) {
      if (layer.input_grad == nullptr) layer.input_grad = node;
    } else if (layer.input_grad != nullptr && node->op().adds_to.empty() &&
               node->operands() == layer.input_grad->operands()) {
      layer.weight_grads.push_back(node);
    }
  }
  return layer;
}

// Whether the collective joins or splits only whole tokens, among ranks that run at the same time.
bool MovesTokens(const Node& collective) {
  const Layout from = collective.operand(0)->LayoutOrReplicated();
  const Layout to = collective.result()->LayoutOrReplicated();
  return collective.num_operands() == 1 && !collective.has_control_edges() &&
         from.axes.back() == to.axes.back() &&
         (from.partial.empty() || from.reduction == Reduction::kSum) &&
         std::ranges::none_of(MovedCuts(collective),
                              [&](const Cut& cut) { return IsMicrobatchCut(from.mesh, cut); });
}

// What `value` was gathered from, in any number of steps, or else itself.
Value* BeforeGathers(Value* value) {
  const Node* start = value->producer() == nullptr ? nullptr : AwaitedBy(*value->producer());
  if (start == nullptr || !Gathers(*start) || !MovesTokens(*start)) return value;
  return BeforeGathers(start->operand(0));
}

class LayerRouter {
 public:
  LayerRouter(Graph& graph, ExpertLayer layer)
      : graph_(graph),
        builder_(&graph),
        layer_(std::move(layer)),
        choices_(layer_.forward->operand(Of::kChoices)),
        gate_(layer_.forward->operand(Of::kGate)),
        sizes_(*layer_.forward, choices_->LargestShard(), gate_->LargestShard()) {}

  absl::Status Run() {
    if (NumPieces(ExpertCuts()) > 1) ExchangeOnlyWantedTokens();
    WEFT_RETURN_IF_ERROR(builder_.status());
    return layer_.input_grad != nullptr && sizes_.capacity() > 0 ? AddCaches() : absl::OkStatus();
  }

 private:
  Cuts ExpertCuts() const { return gate_->LayoutOrReplicated().axes[0].cuts; }

  void ExchangeOnlyWantedTokens() {
    Node& forward = *layer_.forward;
    Value* gathered = forward.operand(Of::kTokens);
    Value* wanted = WantedBefore(forward);
    Value* tokens = Dispatched(gathered, wanted);
    graph_.SetUse({&forward, Of::kTokens}, tokens);
    Combine(forward.result(), wanted);
    if (layer_.input_grad == nullptr) return;

    // Backward makes its own mask, which also keeps its transfers from starting during forward.
    wanted = WantedBefore(*layer_.input_grad);
    const int64_t own_bytes = BeforeGathers(gathered)->LargestShardBytes();
    if (gathered->LargestShardBytes() > 2 * sizes_.picks * own_bytes)
      tokens = Dispatched(gathered, wanted);
    Value* incoming = Dispatched(layer_.input_grad->operand(Of::kIncoming), wanted);
    std::vector<Node*> backward = layer_.weight_grads;
    backward.push_back(layer_.input_grad);
    for (Node* node : backward) {
      graph_.SetUse({node, Of::kTokens}, tokens);
      graph_.SetUse({node, Of::kIncoming}, incoming);
    }
    Combine(layer_.input_grad->result(0), wanted);
  }

  // For each token, how many of its choices name this rank's experts.
  Value* WantedBefore(Node& reader) {
    builder_.InsertBefore(&reader);
    builder_.origin() = reader.origin();
    Layout layout = choices_->LayoutOrReplicated();
    const Tensor held = LaidOut(Constant(builder_, F32({sizes_.all_experts}), {1}),
                                {layout.mesh, {{ExpertCuts()}}});
    layout.partial = ExpertCuts();
    const Tensor each = LaidOut(Embedding(held, builder_.Wrap(choices_)), layout);
    layout.axes.pop_back();
    return LaidOut(Sum(each, {-1}), layout).value();
  }

  Value* Dispatched(Value* gathered, Value* wanted) {
    Value* own = BeforeGathers(gathered);
    return own == gathered ? gathered
                           : Exchange("dispatch", own, wanted, gathered->LayoutOrReplicated());
  }

  void Combine(Value* terms, Value* wanted) {
    for (const Use& use : std::vector(terms->uses().begin(), terms->uses().end())) {
      Node* start = use.user;
      if (start == nullptr || !Scatters(*start) || !MovesTokens(*start)) continue;
      builder_.InsertBefore(start);
      builder_.origin() = start->origin();
      graph_.ReplaceAllUses(
          WaitFor(*start->result())->result(),
          Exchange("combine", terms, wanted, start->result()->LayoutOrReplicated()));
    }
  }

  Value* Exchange(std::string_view op, Value* tokens, Value* wanted, const Layout& layout) {
    const Tensor started = LaidOut(builder_.Op(op, builder_.Wrap({tokens, wanted})), layout);
    return LaidOut(builder_.Op("wait", {started}), layout).value();
  }

  static Tensor LaidOut(Tensor x, const Layout& layout) {
    if (x.value() != nullptr) x.value()->set_layout(layout);
    return x;
  }

  absl::Status AddCaches() {
    // Each rank that holds other tokens or other experts has a cache of its own.
    Cuts ranks = choices_->LayoutOrReplicated().AllCuts();
    std::ranges::copy(ExpertCuts(), std::back_inserter(ranks));
    const Layout gate = gate_->LayoutOrReplicated();
    cache_layout_ = {gate.mesh, {{ranks}, {}, gate.axes[1]}};
    cache_shape_ = {NumPieces(ranks), sizes_.capacity()};

    WEFT_ASSIGN_OR_RETURN(const auto products, WithCaches(*layer_.forward, {}));
    WEFT_ASSIGN_OR_RETURN(const auto gradients, WithCaches(*layer_.input_grad, products));
    for (Node* node : layer_.weight_grads) {
      Value* rows = gradients[autograd::DifferentiatedMatrix(*node) - Of::kGate];
      WEFT_RETURN_IF_ERROR(WithCaches(*node, {rows}).status());
    }
    return absl::OkStatus();
  }

  // Replaces `node` by one that also reads `caches`, and returns those which that one writes.
  absl::StatusOr<absl::Span<Value* const>> WithCaches(Node& node, absl::Span<Value* const> caches) {
    std::vector<Value*> operands(node.operands().begin(), node.operands().end());
    operands.insert(operands.end(), caches.begin(), caches.end());
    Attributes attributes = node.attributes();
    attributes.emplace_back("cache", cache_shape_);
    WEFT_ASSIGN_OR_RETURN(Node * copy, graph_.AddNode(node.op(), operands, attributes, {}, &node));
    copy->origin() = node.origin();
    graph_.CopyControlEdges(&node, copy);
    for (Value* old : node.results()) {
      Value* result = copy->result(old->index());
      result->set_name(old->name());
      result->set_layout(old->layout());
      graph_.ReplaceAllUses(old, result);
    }
    const absl::Span<Value* const> written = copy->results().subspan(node.num_results());
    for (Value* cache : written) cache->set_layout(cache_layout_);
    graph_.Erase(&node);
    return written;
  }

  Graph& graph_;
  Builder builder_;
  ExpertLayer layer_;
  Value* choices_;
  const Value* gate_;
  autograd::ExpertSizes sizes_;
  Layout cache_layout_;
  Shape cache_shape_;
};

absl::StatusOr<bool> RouteTokens(Graph& graph) {
  absl::flat_hash_map<const Node*, int64_t> positions;
  std::vector<Node*> forward;
  for (Node& node : graph.nodes()) {
    positions.emplace(&node, positions.size());
    if (autograd::IsExperts(node) && autograd::CacheRows(node) == 0) forward.push_back(&node);
  }
  std::vector<ExpertLayer> layers;
  layers.reserve(forward.size());
  for (Node* node : forward) layers.push_back(LayerOf(*node, positions));
  for (ExpertLayer& layer : layers)
    WEFT_RETURN_IF_ERROR(LayerRouter(graph, std::move(layer)).Run());
  if (layers.empty()) return false;
  WEFT_RETURN_IF_ERROR(DeadCodePass().run(graph).status());
  return true;
}

}  // namespace

Pass RouteTokensPass() { return {"route-tokens", RouteTokens, {"partition"}}; }

}  // namespace weft
