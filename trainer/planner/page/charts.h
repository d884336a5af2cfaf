// The pictures of the plan's page.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "trainer/planner/page/html.h"
#include "trainer/planner/prediction.h"

namespace weft::trainer {

// "rank 3", or "ranks 8-15" for a pipeline rank that has several.
std::string RanksOf(const Mesh& mesh, int pipeline_rank);

// The parts of a step side by side. `full_s` would fill the width.
Html StepBar(const Outlook& outlook, double full_s);

Html TimelineChart(const Prediction& prediction);

absl::StatusOr<Html> MemoryCharts(const Prediction& prediction);

}  // namespace weft::trainer
