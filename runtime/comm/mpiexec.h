// Runs Open MPI's launcher so that the user sees only the ranks' own output, signals and status.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace weft::runtime::comm {

// Runs `command` and returns its exit status. If a signal ends it, this names the signal on
// standard error and returns 128 plus its number. It does not outlive this process.
//
// SIGINT, SIGTERM, SIGUSR1 and SIGUSR2 go straight to its children, because mpiexec would kill them
// before they could save a checkpoint. Its standard error is passed on without the banners that
// only repeat that a rank failed, which Open MPI 5 has no option to turn off.
absl::StatusOr<int> RunMpiexec(std::vector<std::string> command,
                               std::vector<std::string> environment);

}  // namespace weft::runtime::comm
