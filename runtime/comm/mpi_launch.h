// Detects whether mpirun or srun started this process, and relaunches it under mpiexec.
#pragma once

#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"

namespace weft {

// Whether this process is a rank started by mpirun or srun. A shell inside a Slurm allocation is
// not one. Fails with kInvalidArgument if it is one of several tasks that MPI cannot connect.
absl::StatusOr<bool> LaunchedByMpi();

// Runs `ranks` copies of this binary under mpiexec, on this host, over shared memory and unbound.
// `argv` is as main got it, and reaches the ranks unchanged. Returns the status to exit with: that
// of the first rank to fail, or 0. It prints something only if a rank or mpiexec crashes or cannot
// start. The ranks get the signals that ask this process to stop, and do not outlive it.
absl::StatusOr<int> RelaunchUnderMpi(int ranks, absl::Span<const std::string> argv);

namespace runtime::comm {

// Fails if MPI found `world_size` ranks where the launcher started more.
absl::Status CheckAllTasksJoined(int world_size);

}  // namespace runtime::comm
}  // namespace weft
