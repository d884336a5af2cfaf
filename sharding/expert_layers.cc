#include "sharding/expert_layers.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "autograd/ir/collectives.h"
#include "autograd/ops/experts.h"
#include "sharding/reshard.h"

namespace weft::sharding {
namespace {

using autograd::ExpertOperands;

// Whether the node is one of the gradients of the layer's forward node, and the layer lacks it.
bool Completes(const Node& node, const ExpertLayer& layer) {
  const Node& forward = *layer.forward;
  if (node.operands().first(ExpertOperands::kIncoming) != forward.operands() ||
      node.origin().stage != forward.origin().stage ||
      node.attr<bool>("distinct") != forward.attr<bool>("distinct")) {
    return false;
  }
  if (layer.input_grad == nullptr) return autograd::IsExpertsInputGrad(node);
  return !autograd::IsExpertsInputGrad(node) && node.operands() == layer.input_grad->operands();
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

}  // namespace

Cuts ExpertLayer::ExpertCuts() const {
  return forward->operand(ExpertOperands::kGate)->LayoutOrReplicated().axes[0].cuts;
}

int64_t ExpertLayer::RoundsNeeded() const {
  Value* tokens = forward->operand(ExpertOperands::kTokens);
  const int64_t picks = autograd::ChoicesOf(*forward)->shape().back();
  const int64_t allowed_bytes = 2 * picks * BeforeGathers(tokens)->LargestShardBytes();
  return allowed_bytes == 0 ? 1 : CeilDiv(tokens->LargestShardBytes(), allowed_bytes);
}

std::vector<ExpertLayer> FindExpertLayers(Graph& graph) {
  std::vector<ExpertLayer> layers;
  absl::flat_hash_map<const Value*, std::vector<size_t>> by_choices;
  for (Node& node : graph.nodes()) {
    if (!node.op().grouped_product || !node.HasAttribute("cache")) continue;
    if (autograd::CacheRows(node) > 0 || !node.op().adds_to.empty()) continue;
    std::vector<size_t>& candidates = by_choices[autograd::ChoicesOf(node)];
    if (autograd::IsExperts(node)) {
      candidates.push_back(layers.size());
      layers.push_back({&node});
      continue;
    }
    const auto found =
        std::ranges::find_if(candidates, [&](size_t i) { return Completes(node, layers[i]); });
    if (found == candidates.end()) continue;
    ExpertLayer& layer = layers[*found];
    if (layer.input_grad == nullptr) {
      layer.input_grad = &node;
    } else {
      layer.weight_grads.push_back(&node);
    }
  }
  return layers;
}

Value* BeforeGathers(Value* tokens) {
  const Node* start = tokens->producer() == nullptr ? nullptr : AwaitedBy(*tokens->producer());
  if (start == nullptr || !Gathers(*start) || !MovesTokens(*start)) return tokens;
  return BeforeGathers(start->operand(0));
}

bool ScattersTokens(const Use& use) {
  return use.user != nullptr && Scatters(*use.user) && MovesTokens(*use.user);
}

}  // namespace weft::sharding
