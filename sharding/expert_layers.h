// Finds the layers of experts in a partitioned step, with the collectives around them.
#pragma once

#include <cstdint>
#include <vector>

#include "autograd/ir/graph.h"

namespace weft::sharding {

// An `experts` node without caches, and the nodes of its gradients.
struct ExpertLayer {
  // The cuts that share out the experts.
  Cuts ExpertCuts() const;
  // Into how many parts the group's tokens must be cut, for each to have at most twice as many rows
  // as the rank's own tokens have choices.
  int64_t RoundsNeeded() const;

  Node* forward = nullptr;
  Node* input_grad = nullptr;
  std::vector<Node*> weight_grads;  // Empty if there is no `input_grad`.
};

std::vector<ExpertLayer> FindExpertLayers(Graph& graph);

// What `tokens` was gathered from, in any number of steps, or else itself.
Value* BeforeGathers(Value* tokens);

// Whether the use is by a reduce-scatter of whole tokens.
bool ScattersTokens(const Use& use);

}  // namespace weft::sharding
