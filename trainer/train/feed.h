// Opens a run's data.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "trainer/config/run_config.h"
#include "trainer/models/task.h"

namespace weft {

// The task's feed. Wildcards in the data's paths skip whatever the run itself writes.
absl::StatusOr<std::unique_ptr<Feed>> OpenFeed(const RunConfig& config, const TrainingTask& task,
                                               DataSplit split);

}  // namespace weft
