#include "runtime/comm/mpi_job.h"

#include <algorithm>
#include <chrono>
#include <string_view>
#include <thread>

#include "absl/strings/str_cat.h"
#include "autograd/base/status.h"
#include "runtime/comm/communicator.h"
#include "runtime/comm/countdown.h"
#include "runtime/comm/mpi_library.h"
#include "runtime/comm/op_label.h"

namespace weft::runtime::comm {
namespace {

constexpr int kAbortTag = Communicator::kMaxChannelId + 1;

// Small enough for MPI to deliver without waiting for the receiver.
constexpr int kMaxNoticeBytes = 3072;

constexpr Clock::duration kSpinTime = std::chrono::microseconds(20);
constexpr Clock::duration kLongestPollInterval = std::chrono::milliseconds(1);

}  // namespace

absl::Status MpiStatus(int code) {
  if (code == MPI_SUCCESS) return absl::OkStatus();
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  Mpi().error_string(code, text.data(), &length);
  return absl::InternalError(absl::StrCat("MPI failed: ", text.data()));
}

MpiJob::MpiJob(MPI_Comm world) : world_(world) {
  Mpi().comm_rank(world_, &rank_);
  Mpi().comm_size(world_, &size_);
  heard_from_.resize(size_);
}

void MpiJob::Abort(const absl::Status& status) {
  if (PollAbort().ok() && aborted_.Set(status)) Announce();
}

void MpiJob::Announce() {
  std::call_once(announced_, [&] {
    const absl::Status cause = aborted_.status();
    notice_ = static_cast<char>(cause.code());
    notice_ += cause.message().substr(0, kMaxNoticeBytes - 1);
    // Errors are ignored: a rank that misses the notice will time out.
    std::vector<MPI_Request> requests(size_, Mpi().request_null);
    for (int peer = 0; peer < size_; ++peer) {
      if (peer == rank_) continue;
      Mpi().isend(notice_.data(), static_cast<int>(notice_.size()), Mpi().byte, peer, kAbortTag,
                  world_, &requests[peer]);
    }
    Await(absl::MakeSpan(requests), absl::Milliseconds(500), OnAbort::kKeepWaiting).IgnoreError();
  });
}

absl::Status MpiJob::PollAbort() {
  const std::scoped_lock lock(poll_mutex_);
  if (!aborted_.is_set()) WEFT_RETURN_IF_ERROR(ReceiveNotice().status());
  return aborted_.status();
}

absl::StatusOr<bool> MpiJob::ReceiveNotice() {
  int found = 0;
  MPI_Status envelope;
  WEFT_RETURN_IF_ERROR(
      MpiStatus(Mpi().iprobe(MPI_ANY_SOURCE, kAbortTag, world_, &found, &envelope)));
  if (found == 0) return false;
  int length = 0;
  Mpi().get_count(&envelope, Mpi().byte, &length);
  std::string notice(length, '\0');
  WEFT_RETURN_IF_ERROR(MpiStatus(Mpi().recv(notice.data(), length, Mpi().byte, envelope.MPI_SOURCE,
                                            kAbortTag, world_, MPI_STATUS_IGNORE)));
  aborted_.Set({static_cast<absl::StatusCode>(notice[0]), std::string_view(notice).substr(1)});
  heard_from_[envelope.MPI_SOURCE] = true;
  return true;
}

std::vector<int> MpiJob::SilentRanks() {
  const std::scoped_lock lock(poll_mutex_);
  while (ReceiveNotice().value_or(false)) {
  }
  std::vector<int> silent;
  for (int peer = 0; peer < size_; ++peer) {
    if (peer != rank_ && !heard_from_[peer]) silent.push_back(peer);
  }
  return silent;
}

void MpiJob::NoteCall(const Signature& signature, int channel) {
  const std::scoped_lock lock(call_mutex_);
  last_call_ = signature;
  last_channel_ = channel;
  last_label_[OpLabel::Current().copy(last_label_.data(), last_label_.size() - 1)] = '\0';
}

std::string MpiJob::LastCall() {
  const std::scoped_lock lock(call_mutex_);
  if (!last_call_) return "no collective yet";
  return absl::StrCat(last_call_->ToString(), " on channel ", last_channel_,
                      NamingOp(last_label_.data()));
}

absl::StatusOr<bool> MpiJob::Await(absl::Span<MPI_Request> requests, absl::Duration timeout,
                                   OnAbort on_abort) {
  const Clock::time_point start = Clock::now();
  Countdown countdown(timeout, start);
  for (MPI_Request& request : requests) {
    while (true) {
      int done = 0;
      WEFT_RETURN_IF_ERROR(MpiStatus(Mpi().test(&request, &done, MPI_STATUS_IGNORE)));
      if (done != 0) break;
      const Clock::time_point now = Clock::now();
      if (now - start < kSpinTime) continue;
      if (on_abort == OnAbort::kStop) WEFT_RETURN_IF_ERROR(PollAbort());
      if (countdown.IsOver(now)) return false;
      // Sleep in proportion to the wait so far, which bounds both the delay and the number of
      // polls.
      std::this_thread::sleep_for(std::min((now - start) / 8, kLongestPollInterval));
    }
  }
  return true;
}

}  // namespace weft::runtime::comm
