// Where the time of a run goes.
#pragma once

#include <cstdint>
#include <string>

#include "absl/types/span.h"

namespace weft {

struct OpProfile {
  std::string op;
  int64_t calls = 0;
  double seconds = 0;
  double flops = 0;  // Counted at the largest shard.
};

// A table with a line for each op: calls, time, share of the total and GFLOP/s.
std::string ProfileToString(absl::Span<const OpProfile> profile);

}  // namespace weft
