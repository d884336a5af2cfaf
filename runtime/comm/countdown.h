// A timeout for waiting on other ranks.
#pragma once

#include <algorithm>
#include <chrono>

#include "absl/time/time.h"

namespace weft::runtime::comm {

using Clock = std::chrono::steady_clock;

// Counts only the time during which this process runs, so that a job which is suspended as a whole
// (by Ctrl-Z, or by a scheduler) does not time out on resuming. Poll it at least once every
// kLongestSleep.
class Countdown {
 public:
  static constexpr Clock::duration kLongestSleep = std::chrono::milliseconds(250);

  explicit Countdown(absl::Duration timeout, Clock::time_point start = Clock::now())
      : left_(absl::ToChronoNanoseconds(timeout)), last_(start) {}

  // Zero once it has run out.
  Clock::duration Left(Clock::time_point now = Clock::now()) {
    left_ -= std::min({left_, now - last_, 2 * kLongestSleep});
    last_ = now;
    return left_;
  }
  bool IsOver(Clock::time_point now = Clock::now()) { return Left(now) == Clock::duration::zero(); }

 private:
  Clock::duration left_;
  Clock::time_point last_;
};

}  // namespace weft::runtime::comm
