// The training loop behind `weft train`.
#pragma once

#include <ostream>

#include "absl/status/status.h"
#include "trainer/config/run_config.h"
#include "trainer/models/job.h"
#include "trainer/train/resume/start.h"

namespace weft::trainer {

struct TrainReporting {
  std::ostream& out;
  bool terminal = false;
  // Ends with the time that each op took after the first step.
  bool profile = false;
};

// Goes on from the newest checkpoint in output.dir, if there is one. Under a launcher every process
// calls this, and the first one reports. A run that was interrupted and saved gives kCancelled.
absl::Status Train(const RunConfig& config, const Job& job, const TrainReporting& reporting,
                   OtherRun other_run = OtherRun::kRefuse);

}  // namespace weft::trainer
