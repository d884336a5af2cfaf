// Replaces the MPI code in a build without MPI.
#include <cstdlib>

#include "autograd/base/status.h"
#include "runtime/comm/mpi_communicator.h"
#include "runtime/comm/mpi_launch.h"

namespace weft {
namespace {

constexpr std::string_view kAbsent = "this program was built without MPI";

}  // namespace

// Refuse to run under a launcher: each of its processes would think that it is the whole job.
absl::StatusOr<bool> LaunchedByMpi() {
  for (const char* variable : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"}) {
    const char* count = std::getenv(variable);
    if (count != nullptr && std::string_view(count) != "1")
      return InvalidArgument("a launcher started ", count, " processes, but ", kAbsent);
  }
  return false;
}

absl::StatusOr<int> RelaunchUnderMpi(int ranks, absl::Span<const std::string> /*argv*/) {
  return InvalidArgument("cannot start ", ranks, " processes: ", kAbsent);
}

absl::StatusOr<std::unique_ptr<MpiCommunicator>> CreateMpiCommunicator(absl::Duration /*timeout*/) {
  return InvalidArgument(kAbsent);
}

}  // namespace weft
