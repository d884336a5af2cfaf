// `weft plan --html`: one page that needs no other file, and runs no script.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "trainer/planner/report.h"
#include "trainer/planner/search/search.h"

namespace weft::trainer {

// Whether a file that starts with this is a page from `PlanPage`. 256 bytes are enough to tell.
bool IsPlanPage(std::string_view start);

// `search` is null unless the layout came from one.
absl::StatusOr<std::string> PlanPage(const Prediction& prediction, const PlanReport& report,
                                     const Search* search, std::string_view name);

}  // namespace weft::trainer
