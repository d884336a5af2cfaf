#include "runtime/link.h"

#include <algorithm>
#include <thread>

#include "absl/strings/str_cat.h"
#include "autograd/base/random.h"
#include "autograd/base/status.h"
#include "runtime/comm/communicator.h"
#include "runtime/comm/op_label.h"

namespace weft {

void EmulatedLink::Jitter() {
  const int64_t most = absl::ToInt64Microseconds(emulation_.jitter);
  if (most <= 0) return;
  std::unique_lock lock(mutex_);
  const std::chrono::microseconds delay(Mix64(++draws_) % most);
  lock.unlock();
  std::this_thread::sleep_for(delay);
}

absl::Status EmulatedLink::Carry(int64_t bytes, Communicator& communicator) {
  if (emulation_.bytes_per_s <= 0 || bytes == 0) return absl::OkStatus();
  constexpr double kLongestSeconds = 1e6;  // Keeps a deadline from overflowing the clock.
  const absl::Duration time =
      absl::Seconds(std::min(static_cast<double>(bytes) / emulation_.bytes_per_s, kLongestSeconds));
  std::unique_lock lock(mutex_);
  free_at_ = std::max(free_at_, std::chrono::steady_clock::now()) + absl::ToChronoNanoseconds(time);
  const auto passed = free_at_;
  lock.unlock();
  const auto start = std::chrono::steady_clock::now();
  const auto end =
      start + std::min(passed - start, absl::ToChronoNanoseconds(communicator.timeout()));
  constexpr std::chrono::milliseconds kNap(50);
  for (auto now = start; now < end; now = std::chrono::steady_clock::now()) {
    std::this_thread::sleep_until(std::min(now + kNap, end));
    if (now + kNap < end) WEFT_RETURN_IF_ERROR(communicator.PollAbort());
  }
  if (end == passed) return absl::OkStatus();
  return absl::DeadlineExceededError(absl::StrCat(
      "rank ", communicator.rank(), " timed out after ",
      absl::FormatDuration(communicator.timeout()), " on the emulated link, which needs ",
      absl::FormatDuration(absl::Ceil(time, absl::Milliseconds(1))), " for ", bytes,
      " bytes (op: ", runtime::OpLabel::Current(), ")"));
}

}  // namespace weft
