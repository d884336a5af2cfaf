// What a model's layers cost one rank, learnt by compiling it with one layer, and then with a
// second one of each kind.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "trainer/engine/options.h"
#include "trainer/models/task.h"
#include "trainer/planner/search/layer_kinds.h"

namespace weft::trainer {

struct Footprint {
  // For one microbatch.
  double compute_s = 0;
  double exposed_s = 0;       // In collectives over tp and cp.
  double saved_bytes = 0;     // From forward to backward.
  double deferred_bytes = 0;  // From the input half of backward to the weight half.
  double working_bytes = 0;   // Of the largest op.
  // For a step.
  double update_s = 0;
  double parameter_bytes = 0;
  double parameters = 0;
  double state_bytes = 0;  // The optimizer's.

  // A probe's rank holds all the experts. These say what sharing them out would change.
  double expert_bytes = 0;  // Their part of parameter_bytes, and of parameters.
  double expert_parameters = 0;
  // The tokens and gradients that go to experts or come from them, and in how many tensors.
  double routed_bytes = 0;
  double routed_tensors = 0;
  // The parts of saved_bytes that are the experts' tokens and their hidden units.
  double saved_token_bytes = 0;
  double saved_cache_bytes = 0;

  // this + times * other
  Footprint Plus(const Footprint& other, double times) const;
};

// Each footprint is a straight line through its values at two rows and at four. One row can fuse
// less than two, and so take longer, which would tilt the line downwards.
class Probe {
 public:
  // `config` gives the optimizer, and `options` the device, the machine and the mesh of the whole
  // job. `recompute` is an amount, as in RecomputePass. The layout's dp is ignored.
  static absl::StatusOr<Probe> Take(const RunConfig& config, const TrainingTask& task,
                                    std::span<const LayerKind> kinds, const EngineOptions& options,
                                    ModelLayout layout, double recompute);
  // A program has one batch size, so it is compiled for so many replicas that each has few rows.
  // Unless its layers are all alike, it is compiled whole, and each counts as the average one.
  static absl::StatusOr<Probe> TakeOfProgram(const RunConfig& config, const TrainingTask& task,
                                             EngineOptions options, ModelLayout layout,
                                             double recompute);

  Footprint WholeModel(int64_t rows) const;
  Footprint CostliestLayer(int64_t rows) const { return Layer(kinds_.back(), rows); }
  // The embedding, the head and the loss.
  Footprint Ends(int64_t rows) const {
    return one_layer_.At(rows).Plus(Layer(kinds_[0], rows), -1);
  }

 private:
  struct Line {
    Footprint two_rows, four_rows;

    Footprint At(int64_t rows) const;
  };

  struct Kind {
    int64_t count;
    Line as_second_layer;
  };

  Footprint Layer(const Kind& kind, int64_t rows) const {
    return kind.as_second_layer.At(rows).Plus(one_layer_.At(rows), -1);
  }

  Line one_layer_;  // It is of the first kind.
  std::vector<Kind> kinds_;
};

}  // namespace weft::trainer
