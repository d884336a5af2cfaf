// What a run says about itself before its first step, and what its progress is measured against.
#pragma once

#include <ostream>

#include "trainer/config/run_config.h"
#include "trainer/engine/engine.h"
#include "trainer/models/job.h"
#include "trainer/train/resume/start.h"
#include "trainer/train/watch/progress.h"

namespace weft::trainer {

// The model, the data, the layout and where the run starts from, then any warnings.
// `valid` may be null.
void PrintRunHeader(const RunConfig& config, const Job& job, const Feed& data, const Feed* valid,
                    const Engine& engine, const Start& start, std::ostream& out);

ProgressScale ProgressScaleOf(const RunConfig& config, const Job& job, const Engine& engine,
                              int64_t steps);

}  // namespace weft::trainer
