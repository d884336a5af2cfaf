// Where a collective's data is, on any device. A channel sends and receives one contiguous buffer,
// with a part for each member. Data that is not laid out like that is staged in the workspace.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "runtime/plan/binding.h"
#include "runtime/plan/moves.h"

namespace weft::runtime {

// Pieces of a node's operands, or of its results.
struct Parts {
  // The address of the first part: in the workspace if they are staged, and otherwise in the
  // tensor.
  void* Start(std::byte* workspace, void* tensor) const {
    return (staged ? workspace : static_cast<std::byte*>(tensor)) + first_byte;
  }

  std::vector<int64_t> counts;
  std::vector<int64_t> bytes;
  bool staged = false;
  int64_t first_byte = 0;
  // If they are staged, the copies from the operands into the workspace, or from it to the results.
  std::vector<Move> staging;
};

struct CollectiveParts {
  // In an all-reduce, `sent` and `received` are the same single part. An all-gather also sends a
  // single part, and a reduce-scatter receives one.
  explicit CollectiveParts(const BoundNode& collective);

  Parts sent;
  Parts received;
  int64_t workspace_bytes = 0;
};

}  // namespace weft::runtime
