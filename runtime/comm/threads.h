// Ranks as threads of one process.
#pragma once

#include <memory>
#include <vector>

#include "absl/time/time.h"
#include "runtime/comm/communicator.h"

namespace weft {

// One communicator for each of `ranks` > 0, in order; any may be destroyed first. Members read each
// other's buffers in place. A call that waits longer than `timeout` fails with kDeadlineExceeded.
std::vector<std::unique_ptr<Communicator>> CreateThreadCommunicators(int ranks,
                                                                     absl::Duration timeout);

}  // namespace weft
