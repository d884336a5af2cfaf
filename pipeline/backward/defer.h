// The rule that splits a backward pass in two, for SplitBackward and the "split-backward" pass.
//
// I is what some earlier stage waits for, with everything that it depends on. W is the rest. For
// y = matmul(gelu(matmul(x, a)), b), when the previous stage waits for dx:
//
//   I:  dg = matmul(dy, bᵀ)    dh = gelu_grad(dg, h)    dx = matmul(dh, aᵀ)
//   W:  db = matmul(gᵀ, dy)    da = matmul(xᵀ, dh)
//
// Nothing waits for the first stage, so all five nodes are then in W.
#pragma once

#include <ranges>

#include "absl/container/flat_hash_set.h"
#include "absl/types/span.h"
#include "autograd/ir/graph.h"

namespace weft::pipeline {

// Sets the part of each of `backward`, which must be in graph order: kBackward (I) if it is
// `awaited` or a node of I depends on it, and otherwise kWeights (W).
inline void DeferWeightGradients(absl::Span<Node* const> backward,
                                 absl::flat_hash_set<const Node*> awaited) {
  for (Node* node : backward | std::views::reverse) {
    node->origin().part = awaited.contains(node) ? StepPart::kBackward : StepPart::kWeights;
    if (node->origin().part == StepPart::kWeights) continue;
    for (const Value* operand : node->operands()) awaited.insert(operand->producer());
    awaited.insert(node->runs_after().begin(), node->runs_after().end());
  }
}

}  // namespace weft::pipeline
