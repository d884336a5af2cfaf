// The training loop behind `weft train`.
#pragma once

#include <ostream>

#include "absl/status/status.h"
#include "trainer/config/run_config.h"
#include "trainer/train/job.h"

namespace weft {

struct TrainReporting {
  std::ostream& out;
  bool terminal = false;
  // Ends with the time that each op took after the first step.
  bool profile = false;
};

// Under a launcher every process calls this, and the first one writes and reports.
absl::Status Train(const RunConfig& config, const Job& job, const TrainReporting& reporting);

}  // namespace weft
