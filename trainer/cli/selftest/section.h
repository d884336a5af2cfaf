// Runs the checks of one section in a child process, and reports on each.
#pragma once

#include <ostream>
#include <string_view>
#include <vector>

#include "absl/time/time.h"
#include "trainer/cli/selftest/parts.h"
#include "trainer/io/json.h"

namespace weft::selftest {

// Prints each check's name before it runs, and returns an object for each, as --json shows them.
// `time_limit` is for each case.
Json::Array RunSection(std::string_view section, const std::vector<Check>& checks,
                       absl::Duration time_limit, std::ostream& out);

}  // namespace weft::selftest
