// Starting a thread, which the system may refuse.
#pragma once

#include <system_error>
#include <thread>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"

namespace weft::runtime {

// As the constructor of `Thread`, but fails with kResourceExhausted where that would throw.
template <typename Thread = std::thread, typename Work>
absl::StatusOr<Thread> StartThread(Work work) {
  try {
    return Thread(std::move(work));
  } catch (const std::system_error& error) {
    return absl::ResourceExhaustedError(
        absl::StrCat("cannot start a thread: ", error.what(),
                     "; use fewer ranks or threads, or raise the limit on memory (ulimit -v) or on "
                     "processes (ulimit -u)"));
  }
}

}  // namespace weft::runtime
