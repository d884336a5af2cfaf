// The registry of optimizers. An optimizer names its settings and its state, and gives its update
// in ordinary ops, as if for one device. Sharding, offloading, clipping, skipped steps and
// checkpoints then work as they do for AdamW.
//
//   const OptimizerRegistration kMomentum({
//       .name = "momentum",
//       .settings = {{"momentum", 0.9}},
//       .state = [](const NamedOptimizer&) { return std::vector<std::string>{".velocity"}; },
//       .update = [](UpdateCall& call) {
//         for (size_t i = 0; i < call.gradients.size(); ++i) {
//           Tensor& velocity = call.state[0][i];
//           velocity = velocity * Setting<double>(call.optimizer, "momentum") + call.gradients[i];
//           call.directions.push_back(velocity);
//         }
//       }});
#pragma once

#include <algorithm>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "autograd/gradient/optimizer.h"
#include "autograd/ir/builder.h"

namespace weft {

// One step of one optimizer, for parameters that share a pipeline stage and a weight decay.
struct UpdateCall {
  // With all of its settings. The weight decay is 0 for parameters that are exempt from it.
  NamedOptimizer optimizer;
  Tensor learning_rate;   // f32[]
  Tensor gradient_scale;  // f32[]: the factor that clips the gradients, or NaN to skip the step.
  Tensor step;            // i32[]: 1 in these parameters' first update.
  std::vector<Tensor> parameters;
  std::vector<Tensor> gradients;
  // By the optimizer's kinds of state, and then by parameter.
  std::vector<std::vector<Tensor>> state;
  // Filled in by `OptimizerDef::update`, with one for each parameter.
  std::vector<Tensor> directions;
  // By parameter: see `TrainingSpec::stored_shape`.
  std::vector<Shape> stored_shapes;
};

struct OptimizerDef {
  std::string name;
  // Each with its default. A run file can set the numbers among them, as `optim.NAME`.
  Attributes settings;
  // Refuses settings that are out of range. Optional.
  std::function<absl::Status(const NamedOptimizer&)> check;
  // For each kind of state, the suffix that its name adds to the parameter's. It has the
  // parameter's shape and starts as zeros. Unset: no state.
  std::function<std::vector<std::string>(const NamedOptimizer&)> state;

  // Given clipped gradients, replaces `call.state` by its new values and fills `call.directions`.
  // Each parameter then loses learning_rate * (direction + weight_decay * parameter). An update
  // that applies the decay in its own way sets `call.optimizer.weight_decay` to 0.
  std::function<void(UpdateCall& call)> update;
  // In place of `update`, for an optimizer with kernels: adds one op that has an `update_form`, and
  // returns the new parameters and then the new state. The op applies `gradient_scale` itself.
  std::function<std::vector<Tensor>(const UpdateCall& call)> fused_update;

  // `weft train` gives it only the matrices inside the layers. Embeddings, the head and vectors go
  // to AdamW.
  bool hidden_matrices_only = false;
};

// Adds an optimizer for the life of the process.
class OptimizerRegistration {
 public:
  explicit OptimizerRegistration(OptimizerDef optimizer);
};

const OptimizerDef* FindOptimizer(std::string_view name);
// Sorted by name.
std::vector<const OptimizerDef*> AllOptimizers();

// The choice by its registered name and with all of its settings, after checking them.
absl::StatusOr<NamedOptimizer> ResolveOptimizer(const OptimizerChoice& choice);

// `OptimizerDef::state` for that choice. Empty if the choice is not valid.
std::vector<std::string> StateSuffixes(const OptimizerChoice& choice);

// A setting of a resolved optimizer, which must have it with this type.
template <typename T>
const T& Setting(const NamedOptimizer& optimizer, std::string_view name) {
  const Attributes& all = optimizer.settings;
  const auto found = std::ranges::find(all, name, &Attributes::value_type::first);
  return std::get<T>(all.at(found - all.begin()).second);
}

}  // namespace weft
