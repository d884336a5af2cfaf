// A stage's forward and backward in one graph, from which F, I and W are then extracted.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "autograd/ir/graph.h"
#include "pipeline/backward/signature.h"

namespace weft::pipeline {

// What a forward value depends on differentiably. kStageInput may include weights too.
enum class Dependence : uint8_t { kNothing, kWeights, kStageInput };

struct InputGradient {
  const Value* input;
  const Value* gradient;
};

struct WeightGradient {
  const Value* parameter;
  const Value* accumulator;
  const Value* total;  // The accumulator plus this microbatch's gradient.
};

struct JointGraph {
  // Its outputs are the stage's. Each node's `origin().part` says which of F, I and W runs it; that
  // of a backward node is kBackward if an input's gradient needs it, and else kWeights.
  std::unique_ptr<Graph> graph;
  // The stage's own inputs come first, then incoming gradients and accumulators.
  int num_stage_inputs = 0;
  // Only the inputs and weights that get a gradient are listed.
  std::vector<InputGradient> input_gradients;
  std::vector<WeightGradient> weight_gradients;
  // By value id. It is kNothing for values that get no gradient, and for those that backward makes.
  std::vector<Dependence> dependence;
};

absl::StatusOr<JointGraph> DifferentiateStage(const Graph& stage, const Signature& signature,
                                              const std::function<bool(const Value&)>& frozen);

}  // namespace weft::pipeline
