// The settings that `parallel.auto_ranks` decides, and all the ways to set them.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "trainer/compiler/compile.h"
#include "trainer/config/run_config.h"
#include "trainer/machine/machine.h"
#include "trainer/models/task.h"

namespace weft::trainer {

struct Choice {
  int dp = 1;
  int tp = 1;
  int cp = 1;
  int pp = 1;
  int ep = 1;
  bool sequence_parallel = false;
  int zero = 0;
  std::string schedule = "1f1b";
  int chunks = 1;
  int microbatches = 1;
  Recompute recompute = Recompute::kNone;

  RunConfig AppliedTo(RunConfig config) const;
  std::string ToString() const;  // "dp 8 x tp 8 x pp 8, sp, zero 1, zb-v, 16 microbatches"
  std::string ToToml() const;
  std::vector<std::string> ToFlags() const;
};

// The choice that a config was compiled with.
Choice ChoiceOf(const RunConfig& config, const CompileOptions& compiled);

// The choices for `config.parallel.auto_ranks` ranks that keep every key which the user gave. Sizes
// that could not be fast are left out unless nothing else fills the ranks.
absl::StatusOr<std::vector<Choice>> AllChoices(const RunConfig& config, const TaskShape& model,
                                               const Machine& machine);

// Those keys, as "parallel.tp = 2".
std::vector<std::string> FixedKeys(const RunConfig& config);

}  // namespace weft::trainer
