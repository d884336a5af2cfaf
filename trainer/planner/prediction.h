// A run compiled for a machine, with no weights, data or devices, and its simulated step.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/plan/plan.h"
#include "trainer/compiler/programs.h"
#include "trainer/config/run_config.h"
#include "trainer/machine/machine_costs.h"
#include "trainer/models/job.h"
#include "trainer/planner/simulate.h"

namespace weft {

// What one layout comes to. The parts of a step are means over the pipeline's ranks.
struct Outlook {
  double compute_s = 0;
  double exposed_s = 0;
  double idle_s = 0;
  double host_s = 0;
  int64_t peak_bytes = 0;
  int64_t limit_bytes = 0;
  bool recomputes = false;

  double step_s() const { return compute_s + exposed_s + idle_s + host_s; }
  bool fits() const { return peak_bytes <= limit_bytes; }
};

// Its members point into each other, so it stays where it is made.
struct Prediction {
  RunConfig config;
  std::unique_ptr<Job> job;
  MachineCosts costs;
  Programs programs;
  std::vector<Plan> plans;
  std::vector<const Plan*> stage_plans;  // The largest of each pipeline rank.
  SimulatedStep step;                    // Of the first of each.
  Outlook outlook;

  // What runs in every step but the first.
  const Graph& main() const { return *plans[0].programs[Programs::NumberOf(Phase::kMain)].graph; }
};

// Makes `options` mean the machine's device and cores, whatever this host has.
void AimAt(const Machine& machine, EngineOptions& options);

absl::StatusOr<std::unique_ptr<Prediction>> Predict(const RunConfig& config,
                                                    const std::shared_ptr<const TrainingTask>& task,
                                                    const Machine& machine);

}  // namespace weft
