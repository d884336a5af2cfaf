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

// Sets what happens when a rank's thread is stuck, as on a disk that never answers. If a job's
// communicators still exist `grace` after a timeout, `handler` is called with the job's error. It
// should end the process, since nothing else can stop such a thread. Call this before creating any
// communicator.
void OnStuckThreadRank(absl::Duration grace, std::function<void(const absl::Status&)> handler);

}  // namespace weft
