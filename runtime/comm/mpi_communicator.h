// Ranks as the processes of an MPI job.
#pragma once

#include <memory>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "runtime/comm/communicator.h"

namespace weft {

// Destruction waits for the other ranks and finalises MPI. After an abort it waits only briefly,
// and if a rank is missing leaves MPI running, so that the end of this process ends the job.
//
// Where no call could report it, the process exits by itself with status 1: if its launcher or a
// rank on its host dies, or if the others take longer than the timeout (at least 10 s) to start or
// to finish.
class MpiCommunicator : public Communicator {
 public:
  // This rank's share of the cores that it may run on, at least 1. Use it rather than dividing by
  // local_size(), since a launcher may already have bound the rank to cores of its own.
  virtual int cores() const = 0;

  // Ends the job with `exit_status`, whether one rank calls this or all do, and whatever the others
  // are doing. Only one caller, as a rule the lowest rank, writes its `line` to standard error;
  // the others may exit with 0. Call Abort first to tell them the cause. No call of this rank may
  // be pending.
  [[noreturn]] virtual void FailJob(std::string_view line, int exit_status) = 0;
};

// Starts MPI, once per process and only if LaunchedByMpi(). Create and destroy the result on the
// main thread. A call that waits longer than `timeout` fails with kDeadlineExceeded.
absl::StatusOr<std::unique_ptr<MpiCommunicator>> CreateMpiCommunicator(absl::Duration timeout);

}  // namespace weft
