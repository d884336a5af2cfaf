// `weft verify`: checks a layout against one device, in float64.
#pragma once

#include <ostream>

#include "absl/status/status.h"
#include "trainer/config/run_config.h"
#include "trainer/models/job.h"

namespace weft::trainer {

// Interprets the first step, on the run's own weights and data, as written and as compiled for all
// ranks. If the loss, a gradient or a new weight differs, the error names the first pass to blame.
absl::Status VerifyJob(const RunConfig& config, const Job& job, std::ostream& out);

}  // namespace weft::trainer
