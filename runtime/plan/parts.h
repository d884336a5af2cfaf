// Where a collective's data lies. Channels move parts that lie end to end, one for each member;
// pieces that do not lie so are staged in the workspace. It holds for any device.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "runtime/plan/binding.h"
#include "runtime/plan/moves.h"

namespace weft {

// Pieces of a node's operands, or of its results.
struct Parts {
  // Where they start: in the workspace if they are staged, and else in the only tensor.
  void* Start(std::byte* workspace, void* tensor) const {
    return (staged ? workspace : static_cast<std::byte*>(tensor)) + first_byte;
  }

  std::vector<int64_t> counts;
  std::vector<int64_t> bytes;
  bool staged = false;
  int64_t first_byte = 0;
  // If they are staged: from the operands to their start, or from there to the results.
  std::vector<Move> staging;
};

struct CollectiveParts {
  // Both sides of an all-reduce, what an all-gather sends and what a reduce-scatter receives are
  // one part. An all-reduce stages both sides in the same place.
  explicit CollectiveParts(const BoundNode& collective);

  Parts sent;
  Parts received;
  int64_t workspace_bytes = 0;
};

}  // namespace weft
