// Runs a split stage over microbatches, and keeps each saved value only until its last reader.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "autograd/ir/graph.h"
#include "autograd/reference/interpreter.h"
#include "pipeline/backward/nest.h"
#include "pipeline/backward/split.h"

namespace weft {

using RunGraph = std::function<absl::StatusOr<Evaluation>(const Graph&, const Literals&)>;

// Each microbatch goes through F, then either B or I and W, once a step. Microbatches may
// interleave in any order. A call that fails changes nothing.
class StageRunner {
 public:
  // `stage` must outlive the runner.
  StageRunner(const SplitStage* stage, Literals values, RunGraph run = Interpret);

  // Parameters, state and (unless it is among the inputs) the random key. F's updates are stored
  // here. Change a weight only between steps.
  Literals& values() { return values_; }

  // Returns the outputs.
  absl::StatusOr<Nest<Literal>> Forward(int microbatch, const Nest<Literal>& inputs);

  // These return the inputs' gradients, absent where there is none. `gradients` matches the
  // outputs, and what is absent from it counts as zeros. Without it, all gradients are ones.
  absl::StatusOr<Nest<Literal>> BackwardInput(int microbatch, const Nest<Literal>& gradients);
  absl::StatusOr<Nest<Literal>> BackwardInput(int microbatch);
  absl::StatusOr<Nest<Literal>> Backward(int microbatch, const Nest<Literal>& gradients);
  absl::StatusOr<Nest<Literal>> Backward(int microbatch);

  // Returns `weight_gradients()`, with this microbatch's added.
  absl::StatusOr<Literals> BackwardWeight(int microbatch);

  // The step's totals so far, by the names of the parameters that get a gradient.
  const Literals& weight_gradients() const { return weight_gradients_; }

  // Returns the totals and starts a new step from zeros. Every microbatch must be done.
  absl::StatusOr<Literals> FinishStep();

  // The size of the values that are saved for all microbatches, in the graphs' element types.
  int64_t bytes_held() const;

 private:
  enum class Progress { kNew, kForward, kInput, kDone };

  struct Microbatch {
    Progress progress = Progress::kNew;
    Literals saved;
  };

  absl::Status Expect(int microbatch, std::string_view action, Progress progress) const;
  // Runs a graph and applies its updates, and returns its outputs. Its inputs are taken by name
  // from `given`, `saved`, `values_` and `weight_gradients_`.
  absl::StatusOr<Literals> Run(const Graph& graph, const Literals& given, const Literals& saved);
  // I if `then` is kInput, and B if it is kDone.
  absl::StatusOr<Nest<Literal>> RunBackward(int microbatch, const Nest<Literal>& gradients,
                                            Progress then);
  void ZeroWeightGradients();

  const SplitStage& stage_;
  Literals values_;
  RunGraph run_;
  Literals weight_gradients_;
  std::map<std::string, std::string, std::less<>> parameter_of_accumulator_;
  std::map<std::string, int64_t, std::less<>> saved_bytes_;
  std::map<int, Microbatch> microbatches_;
};

// The sum of two matching nests, for an output that several stages read. Adding an absent gradient
// changes nothing.
absl::StatusOr<Nest<Literal>> AddGradients(const Nest<Literal>& a, const Nest<Literal>& b);

}  // namespace weft
