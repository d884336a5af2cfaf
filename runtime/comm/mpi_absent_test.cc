#include <cstdlib>

#include "autograd/testing/status_matchers.h"
#include "runtime/comm/mpi_communicator.h"
#include "runtime/comm/mpi_launch.h"

namespace weft::runtime {
namespace {

TEST(WithoutMpi, OneProcessRunsButSeveralAreRefused) {
  EXPECT_FALSE(LaunchedByMpi().value());
  setenv("SLURM_STEP_NUM_TASKS", "1", /*replace=*/1);
  EXPECT_FALSE(LaunchedByMpi().value());
  setenv("OMPI_COMM_WORLD_SIZE", "4", /*replace=*/1);
  EXPECT_THAT(LaunchedByMpi(),
              FailsWith("started 4 processes, but this program was built without"));
}

TEST(WithoutMpi, AskingForItIsAnError) {
  EXPECT_THAT(RelaunchUnderMpi(2, {}), FailsWith("built without MPI"));
  EXPECT_THAT(CreateMpiCommunicator(absl::Seconds(1)).status(), FailsWith("built without MPI"));
}

}  // namespace
}  // namespace weft::runtime
