// The search behind the zb-auto schedule.
#pragma once

#include "pipeline/schedule/schedule.h"
#include "pipeline/schedule/simulate.h"

namespace weft::pipeline {

// The schedule with the shortest span, and then makespan, that the search finds within
// `memory_limit`, which must hold a forward of any stage. Stage r is on rank r. The search counts
// its work and never reads a clock, so every process finds the same schedule.
Schedule SearchSchedule(const PipelineCosts& costs, int microbatches, double memory_limit);

}  // namespace weft::pipeline
