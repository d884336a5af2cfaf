#include "runtime/cuda/executor/call_guard.h"

#include <cstdlib>
#include <iostream>

#include "absl/strings/str_cat.h"

namespace weft::runtime::cuda {

absl::Status CallGuard::Watch(std::string_view activity, absl::FunctionRef<absl::Status()> call) {
  if (!watchdog_) watchdog_.emplace([this] { Check(); });
  if (!watchdog_->status().ok()) return watchdog_->status();
  const auto set = [this](std::optional<Call> value) {
    const std::scoped_lock lock(mutex_);
    call_ = value;
  };
  set(Call{activity, Clock::now()});
  absl::Status status = call();
  set(std::nullopt);
  return status;
}

void CallGuard::Check() {
  const std::scoped_lock lock(mutex_);
  if (!call_) return;
  const absl::Duration overdue =
      absl::FromChrono(Clock::now() - call_->start) - communicator_.timeout();
  if (overdue < absl::ZeroDuration()) return;
  const std::string message =
      absl::StrCat("rank ", communicator_.rank(), " timed out after ",
                   absl::FormatDuration(communicator_.timeout()), " while ", call_->activity);
  communicator_.Abort(absl::DeadlineExceededError(message));
  if (overdue < grace_) return;
  std::cerr << "weft: " << message << ", which cannot be interrupted\n";
  std::_Exit(1);
}

}  // namespace weft::runtime::cuda
