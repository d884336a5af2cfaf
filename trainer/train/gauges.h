// What a run's progress line is measured against.
#pragma once

#include <cstdint>

#include "trainer/config/run_config.h"
#include "trainer/engine/engine.h"
#include "trainer/models/job.h"
#include "trainer/train/watch/progress.h"

namespace weft {

Gauges GaugesOf(const RunConfig& config, const Job& job, const Engine& engine, int64_t steps);

}  // namespace weft
