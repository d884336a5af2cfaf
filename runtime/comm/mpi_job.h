// What one rank's MPI channels share: waiting, and news of an abort.
#pragma once

#include <mpi.h>

#include <mutex>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "absl/types/span.h"
#include "runtime/comm/abort_flag.h"

namespace weft::comm {

// Turns the result of an MPI call into a status.
absl::Status MpiStatus(int code);

// Thread-safe.
class MpiJob {
 public:
  enum class OnAbort : bool { kStop, kKeepWaiting };

  explicit MpiJob(MPI_Comm world);

  MPI_Comm world() const { return world_; }
  int rank() const { return rank_; }
  int size() const { return size_; }

  // Tells every other rank, unless the job is known to be aborted already.
  void Abort(const absl::Status& status);

  // The status that this or another rank aborted with, or OK.
  absl::Status PollAbort();

  // Returns whether all of `requests` completed in time, and nulls those seen to. MPI's own
  // waits spin, so this one polls, and sleeps in between.
  absl::StatusOr<bool> Await(absl::Span<MPI_Request> requests, absl::Duration timeout,
                             OnAbort on_abort);

 private:
  MPI_Comm world_;
  int rank_ = 0;
  int size_ = 0;
  AbortFlag aborted_;
  std::mutex poll_mutex_;
  std::string notice_;  // The status code in one byte, then the message. MPI may read it late.
};

}  // namespace weft::comm
