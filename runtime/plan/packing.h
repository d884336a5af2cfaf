// Gives addresses to blocks of memory whose lifetimes are known.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/types/span.h"

namespace weft::runtime {

// In use from position `first` to `last`, both included.
struct Block {
  int64_t bytes;
  int64_t first;
  int64_t last;
};

struct Packing {
  std::vector<int64_t> offsets;
  int64_t bytes = 0;
  int64_t live_bytes = 0;  // The most in use at one position.
};

// Blocks that are in use at once do not overlap. Offsets are sums of block sizes, so they keep any
// alignment that all the sizes have. Positions must not be negative.
Packing Pack(absl::Span<const Block> blocks);

}  // namespace weft::runtime
