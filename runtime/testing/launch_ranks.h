// Runs the body of a test on several ranks. For MPI a test relaunches its binary to run itself
// alone, since a process can start MPI only once and an abort is for good.
#pragma once

#include <array>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "absl/types/span.h"
#include "runtime/comm/communicator.h"
#include "runtime/comm/mpi_communicator.h"

namespace weft::runtime {

using Environment = std::map<std::string, std::string>;

inline constexpr int kRanks = 3;
inline constexpr std::array<int, kRanks> kEveryone = {0, 1, 2};
inline constexpr absl::Duration kTestTimeout = absl::Minutes(1);

struct JobResult {
  int exit_status = 0;
  std::string output;
  std::string errors;
};

// Runs the current test as an MPI job that has no HOME and no PATH, and so no ssh.
JobResult RelaunchThisTest(Environment environment = {},
                           const std::vector<std::string>& arguments = {});

// Runs `body` in each rank of an MPI job, which must end with this status and standard error.
void OnMpiRanks(const std::function<void(MpiCommunicator&)>& body, int exit_status = 0,
                const std::string& errors = "", absl::Duration timeout = kTestTimeout,
                const Environment& environment = {});

void OnThreadRanks(int ranks, absl::Duration timeout,
                   const std::function<void(Communicator&)>& body);

Channel& Open(Communicator& communicator, int id = 0, absl::Span<const int> ranks = kEveryone);
absl::Status Barrier(Channel& channel);
absl::Status Sum(Channel& channel, std::vector<float>& data);

}  // namespace weft::runtime
