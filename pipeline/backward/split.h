// Splits one stage's backward pass in two, for a caller that runs its own pipeline. I computes the
// inputs' gradients, which the previous stage waits for. W computes the weights' gradients, which
// can be put off until the rank would be idle. For y = matmul(x, w):
//
//   F:  y  = matmul(x, w)      saves x
//   I:  dx = matmul(dy, wᵀ)    passes dy on to W
//   W:  dw += matmul(xᵀ, dy)
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "autograd/ir/graph.h"
#include "pipeline/backward/nest.h"
#include "pipeline/backward/signature.h"

namespace weft {

// Weights whose gradients W makes together. No weight and no node of W is in two groups.
struct ParameterGroup {
  std::vector<std::string> parameters;
  // What the group's nodes read. Groups may read the same value.
  std::vector<Port> from_forward;
  std::vector<Port> from_input;
};

// Four ordinary graphs, extracted from one, so that no node is in two of F, I and W.
//
// A value that passes between them is an output of one graph and an input of another, under the
// same name: "weft.saved.<hint>", or its own name if that is reserved, as the random key's is. Each
// graph reads parameters and state by their own names, except that F saves the old value of any
// that it updates.
struct SplitStage {
  // F: the stage's inputs -> its outputs and updates, `forward_to_input`, `forward_to_weight`.
  std::unique_ptr<Graph> forward;
  // I: `forward_to_input`, OutputGradientName(y) -> InputGradientName(x), `input_to_weight`.
  std::unique_ptr<Graph> backward_input;
  // W: `forward_to_weight`, `input_to_weight` -> updates of the state AccumulatorName(w).
  std::unique_ptr<Graph> backward_weight;
  // B: all that F saved, OutputGradientName(y) -> InputGradientName(x), and W's updates.
  std::unique_ptr<Graph> backward;

  // The values that pass between the graphs. A value may be in both of the first two lists. The
  // third includes any incoming gradient that W reads.
  std::vector<Port> forward_to_input;
  std::vector<Port> forward_to_weight;
  std::vector<Port> input_to_weight;
  // Every parameter that gets a gradient is in exactly one group.
  std::vector<ParameterGroup> groups;

  // Its `seeds` list only the gradients that backward reads.
  Signature signature;
  // Matches the inputs, and is absent where there is no gradient. It serves as the previous stage's
  // `StageSpec::gradients`.
  Nest<Seed> input_gradients;
};

// The stage's kInput values are its inputs, and its kParameter values its weights. It must not be
// partitioned yet; its marks carry over.
absl::StatusOr<SplitStage> SplitBackward(const Graph& stage, const StageSpec& spec = {});

}  // namespace weft
