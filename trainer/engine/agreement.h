// Every process must compile the same programs, but their hosts may differ. So the processes first
// agree on the device, the number of threads and the memory limit.
#pragma once

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "autograd/ir/mesh.h"
#include "runtime/comm/communicator.h"
#include "trainer/engine/options.h"

namespace weft::trainer {

struct Agreement {
  EngineOptions options;  // With a count of threads, and with kCpu or kCuda.
  std::string device;     // That choice in words.
  int64_t memory_limit = 0;
};

// All processes call this. Each gets the fewest threads and the least memory that any of them has.
absl::StatusOr<Agreement> AgreeOnResources(EngineOptions options, const Mesh& mesh);

// The channel of all ranks.
absl::StatusOr<Channel*> Everyone(Communicator& communicator);

}  // namespace weft::trainer
