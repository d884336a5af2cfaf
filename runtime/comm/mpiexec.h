// Running Open MPI's launcher as if it were not there.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace weft::comm {

// Runs `command` and returns its exit status. If a signal ends it, names that on standard error and
// returns 128 plus its number. It does not outlive this process. SIGINT, SIGTERM, SIGUSR1 and
// SIGUSR2 go past it to its children, which it would kill before they could save. Its standard
// error is passed on, less the banners which only repeat that a rank failed: Open MPI 5 has no
// option to turn those off.
absl::StatusOr<int> RunMpiexec(std::vector<std::string> command,
                               std::vector<std::string> environment);

}  // namespace weft::comm
