// Buffer assignment: which values of a program share memory on one rank, and for how long.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "autograd/ir/graph.h"
#include "runtime/plan/graph_index.h"
#include "runtime/plan/packing.h"
#include "runtime/plan/plan.h"

namespace weft::runtime {

// The size of the rank's window of `value`, or kNotHeld.
int64_t BytesHeld(const Value& value, int rank);

// A node that the rank runs. Positions count all the nodes of the graph.
struct Task {
  const Node* node;
  int64_t start;
  int64_t finish;  // For a collective, where the rank waits for it.
};

// Where a value is stored: in the memory of a graph input, in a block of scratch, or not on this
// rank.
struct Location {
  static constexpr int64_t kNoBlock = -1;

  const Value* input = nullptr;
  int64_t block = kNoBlock;
  bool offloaded = false;
};

struct Buffers {
  std::vector<Task> tasks;  // In order. Views, which include waits, are not tasks.
  std::vector<const Value*> held;
  std::vector<Location> locations;  // By value id.
  std::vector<Block> blocks;
  std::vector<Block> offloaded_blocks;
  int64_t end = 0;  // The position after the last node, at which outputs are read.

  Location AddBlock(int64_t bytes, int64_t first, int64_t last, bool offloaded = false);
};

absl::StatusOr<Buffers> AssignBuffers(const GraphIndex& graph_index, int rank);

}  // namespace weft::runtime
