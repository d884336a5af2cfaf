// Schedules in the CSV form that PyTorch's pipelining reads and writes.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "pipeline/schedule/schedule.h"

namespace weft {

// Reads UTF-8 text as any spreadsheet saves it, and skips the cells that only move data. The result
// has passed ValidateSchedule. An error names the row, the cell and the reason.
absl::StatusOr<Schedule> ParseScheduleCsv(std::string_view text);

std::string ScheduleToCsv(const Schedule& schedule);

}  // namespace weft
