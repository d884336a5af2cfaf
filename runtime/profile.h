// Where the time of a run goes.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>

#include "absl/types/span.h"
#include "autograd/ir/graph.h"

namespace weft {

struct OpProfile {
  std::string op;
  int64_t calls = 0;
  double seconds = 0;
  // `flops` and `bytes` are those of the largest shard.
  double flops = 0;
  double bytes = 0;  // Of operands and results.
};

// One interval of a stream's timeline.
struct TimedSpan {
  int stream;
  const Node* node;  // Null where compute waited for another stream.
  std::chrono::steady_clock::time_point start;
  std::chrono::steady_clock::time_point end;
};

// A table with a line for each op: calls, time, share of the total and GFLOP/s.
std::string ProfileToString(absl::Span<const OpProfile> profile);

}  // namespace weft
