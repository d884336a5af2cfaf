#pragma once

#include "absl/status/statusor.h"
#include "runtime/backend.h"
#include "runtime/comm/communicator.h"
#include "runtime/shard.h"

namespace weft::runtime {

// Puts `part` of a tensor together on every rank. `everyone` is the compute stream's channel of all
// ranks.
absl::StatusOr<WholeTensor> GatherShards(const Shard& shard, const Window& part, LoadedPlan& memory,
                                         Communicator& communicator, Channel& everyone);

}  // namespace weft::runtime
