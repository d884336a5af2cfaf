// The schedules that Weft has by name.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "pipeline/schedule/schedule.h"
#include "pipeline/schedule/simulate.h"

namespace weft {

struct ScheduleRequest {
  int ranks = 1;
  int microbatches = 1;
  // Stages on each rank (virtual stages). If absent, the schedule's default.
  std::optional<int> chunks;
  // If `costs.stages` is empty, every stage has the default cost.
  PipelineCosts costs;
  // The memory that zb-auto may use on each rank, in the unit of the costs. If absent, enough for
  // `ranks` microbatches of the largest stage.
  std::optional<double> memory_limit;
};

// gpipe, 1f1b, interleaved, zb-h1, zb-h2, zb-v, dualpipe-v and zb-auto.
std::vector<std::string_view> ScheduleNames();

// The rank of each stage. It depends on neither the costs nor the microbatches.
absl::StatusOr<std::vector<int>> PlacementOf(std::string_view name, int ranks,
                                             std::optional<int> chunks);

absl::StatusOr<Schedule> MakeSchedule(std::string_view name, const ScheduleRequest& request);

}  // namespace weft
