// Turns a graph with a loss into a whole training step: backward, clipping and the update.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "absl/status/status.h"
#include "autograd/ir/graph.h"

namespace weft {

// Both compute what PyTorch's do.
struct AdamW {
  double beta1 = 0.9;
  double beta2 = 0.95;
  double eps = 1e-8;
  double weight_decay = 0;
  bool amsgrad = false;
};

struct Sgd {
  double weight_decay = 0;
};

// Any registered optimizer, such as "muon": see optimizer_registry.h.
struct NamedOptimizer {
  std::string name;
  double weight_decay = 0;
  // Those that are left out have the optimizer's defaults.
  Attributes settings;
};

using OptimizerChoice = std::variant<AdamW, Sgd, NamedOptimizer>;

using ParameterFilter = std::function<bool(const Value& parameter)>;

// Some parameters with an optimizer, or settings, of their own.
struct OptimizerGroup {
  ParameterFilter members;
  OptimizerChoice optimizer;
};

struct TrainingSpec {
  // The scalar output to minimise.
  std::string loss = "loss";
  // For the parameters that are in none of `groups`.
  OptimizerChoice optimizer;
  // Gradients are scaled so that their global norm is at most this. 0: off.
  double clip_norm = 0;
  // Unset: none.
  ParameterFilter frozen;
  // Which parameters weight decay applies to. Unset: those with two or more axes.
  ParameterFilter decayed;
  // A step whose gradient norm is not finite leaves the parameters and optimizer state alone.
  bool skip_non_finite = true;
  // For each parameter that joined training late, by name: how many updates came before its first.
  // Its optimizer's step count leaves them out. An engine sets this when it restores.
  std::map<std::string, int64_t> missed_updates;
  // A parameter belongs to the first group that has it as a member.
  std::vector<OptimizerGroup> groups;
  // For optimizers that work on matrices, such as Muon: the shape in which they see a parameter's
  // elements. Its last two axes are a matrix, and any before them count a stack of matrices. Unset:
  // the parameter's own shape.
  std::function<Shape(const Value& parameter)> stored_shape;
};

// What a training step adds to the graph. Optimizer state is named after its parameter.
inline constexpr std::string_view kLearningRateInput = "weft.learning_rate";  // f32[]
inline constexpr std::string_view kStepInput = "weft.step";                   // i32[], from 1
inline constexpr std::string_view kGradNormOutput = "weft.grad_norm";         // Before clipping.
inline constexpr std::string_view kMeanSuffix = ".adam_mean";
inline constexpr std::string_view kVarianceSuffix = ".adam_variance";
inline constexpr std::string_view kMaxVarianceSuffix = ".adam_max_variance";

// A parameter that is frozen, or that the loss does not depend on, keeps its bits.
absl::Status AddTrainingStep(Graph& graph, const TrainingSpec& spec);

// The names of the state that the spec's optimizer keeps for `parameter`, if it is trained.
std::vector<std::string> OptimizerStateOf(const TrainingSpec& spec, const Value& parameter);

}  // namespace weft
