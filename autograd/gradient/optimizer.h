// Turns a graph with a loss into a whole training step: backward, clipping and the update.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <variant>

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

using ParameterFilter = std::function<bool(const Value& parameter)>;

struct TrainingSpec {
  // The scalar output to minimise.
  std::string loss = "loss";
  std::variant<AdamW, Sgd> optimizer;
  // Gradients are scaled so that their global norm is at most this. 0: off.
  double clip_norm = 0;
  // Unset: none.
  ParameterFilter frozen;
  // Which parameters weight decay applies to. Unset: those with two or more axes.
  ParameterFilter decayed;
  // A step whose gradient norm is not finite leaves the parameters and their moments alone.
  bool skip_non_finite = true;
  // By name, for a parameter that joined training late: the updates that came before its first.
  // AdamW leaves them out of that parameter's count. An engine sets this when it restores.
  std::map<std::string, int64_t> missed_updates;
};

// What a training step adds to the graph. The moments are state named after their parameters.
inline constexpr std::string_view kLearningRateInput = "weft.learning_rate";  // f32[]
inline constexpr std::string_view kStepInput = "weft.step";                   // i32[], from 1
inline constexpr std::string_view kGradNormOutput = "weft.grad_norm";         // Before clipping.
inline constexpr std::string_view kMeanSuffix = ".adam_mean";
inline constexpr std::string_view kVarianceSuffix = ".adam_variance";
inline constexpr std::string_view kMaxVarianceSuffix = ".adam_max_variance";

// A parameter that is frozen, or that the loss does not depend on, keeps its bits.
absl::Status AddTrainingStep(Graph& graph, const TrainingSpec& spec);

}  // namespace weft
