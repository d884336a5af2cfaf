// The first error of a job.
#pragma once

#include <atomic>
#include <mutex>

#include "absl/status/status.h"

namespace weft::runtime::comm {

// Thread-safe, and cheap to poll.
class AbortFlag {
 public:
  // Returns whether this was the first error.
  bool Set(const absl::Status& status) {
    const std::scoped_lock lock(mutex_);
    if (is_set_) return false;
    status_ = status.ok() ? absl::AbortedError("the job was aborted with no cause given") : status;
    is_set_ = true;
    return true;
  }

  bool is_set() const { return is_set_; }
  absl::Status status() const { return is_set_ ? status_ : absl::OkStatus(); }

 private:
  std::mutex mutex_;
  std::atomic<bool> is_set_ = false;
  absl::Status status_;  // Constant once set.
};

}  // namespace weft::runtime::comm
