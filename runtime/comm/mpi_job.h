// What one rank's MPI channels share: waiting for requests, and spreading an abort to all ranks.
#pragma once

#include <mpi.h>

#include <array>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "absl/types/span.h"
#include "runtime/comm/abort_flag.h"
#include "runtime/comm/collective.h"

namespace weft::runtime::comm {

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

  // After an abort, tells every other rank that this one is still running.
  void Announce();
  // The ranks that have neither aborted nor announced themselves so far.
  std::vector<int> SilentRanks();

  // Records a call and its OpLabel, for LastCall. Allocates nothing.
  void NoteCall(const Signature& signature, int channel);
  std::string LastCall();  // "all_gather of f32[6] on channel 1 (op: ...)"

  // Returns whether all of `requests` completed in time, and sets the completed ones to null. MPI's
  // own waits spin, so this polls, and sleeps in between.
  absl::StatusOr<bool> Await(absl::Span<MPI_Request> requests, absl::Duration timeout,
                             OnAbort on_abort);

 private:
  // Returns whether an abort notice had arrived. The caller holds `poll_mutex_`.
  absl::StatusOr<bool> ReceiveNotice();

  MPI_Comm world_;
  int rank_ = 0;
  int size_ = 0;
  AbortFlag aborted_;
  std::mutex poll_mutex_;
  // The status code in one byte, then the message. It is a member because MPI may read it after the
  // call that sends it has returned.
  std::string notice_;
  std::once_flag announced_;
  std::vector<bool> heard_from_;

  std::mutex call_mutex_;
  std::optional<Signature> last_call_;
  int last_channel_ = 0;
  std::array<char, 256> last_label_{};
};

}  // namespace weft::runtime::comm
