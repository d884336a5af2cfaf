// Builds one candidate of the zb-auto search from a policy, following the heuristic in section 3.1
// of Qi et al., "Zero Bubble Pipeline Parallelism". Stage r is on rank r.
#pragma once

#include <vector>

#include "pipeline/schedule/schedule.h"
#include "pipeline/schedule/simulate.h"

namespace weft::pipeline {

struct RankPolicy {
  // The number of forwards before the first I. They must fit in memory, and be no more than on the
  // rank before.
  int warmup = 1;
  // A gap shorter than this share of a W may be left idle. A longer one is filled with a W, even if
  // that delays the next action.
  double idle_threshold = 0;
};

struct Policy {
  std::vector<RankPolicy> ranks;
  // A rank leaves a gap idle only if its span stays within this, or within the longest span so far.
  double span_allowed = 0;
  // Whether a rank that is well ahead of the next may skip forwards, and so hold fewer
  // microbatches.
  bool may_skip_forwards = false;
};

struct Score {
  double span = 0;
  double makespan = 0;
  double total_span = 0;  // The sum of all ranks' spans. It breaks ties between the other two.
};

// After its warm-up, each rank alternates F and I. It runs a W wherever it would otherwise wait, or
// needs the memory. The actions are written to `schedule`, if that is given.
Score ScheduleGreedily(const PipelineCosts& costs, int microbatches, double memory_limit,
                       const Policy& policy, Schedule* schedule = nullptr);

}  // namespace weft::pipeline
