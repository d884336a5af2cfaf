// Ranks as threads of one process.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "runtime/comm/communicator.h"

namespace weft {

// One communicator for each of `ranks` > 0, in order; any may be destroyed first. Members read each
// other's buffers in place. A call that waits longer than `timeout` fails with kDeadlineExceeded.
std::vector<std::unique_ptr<Communicator>> CreateThreadCommunicators(int ranks,
                                                                     absl::Duration timeout);

// A thread that is stuck for good, as on a disk that never answers, can be stopped only by ending
// the process, which `handler` should do. It is called with the error of any job whose
// communicators still exist `grace` after a timeout. Call this before creating any communicator.
void OnStuckThreadRank(absl::Duration grace, std::function<void(const absl::Status&)> handler);

}  // namespace weft
