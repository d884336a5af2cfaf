// A node as one rank sees it. Kernels of every device take their sizes and offsets from this, never
// from the node's global types.
#pragma once

#include <cstdint>
#include <vector>

#include "autograd/base/types.h"
#include "autograd/base/window.h"
#include "autograd/ir/graph.h"

namespace weft {

// The part of an operand or result that one rank holds. Empty if the rank is not in its mesh.
struct ShardType : Window {
  DType dtype;

  int64_t element_bytes() const { return SizeOf(dtype); }
};

struct BoundNode {
  BoundNode(const Node& bound, int on_rank);

  const ShardType& operand(int index) const { return operands[index]; }
  const ShardType& result(int index = 0) const { return results[index]; }

  const Node& node;
  int rank;
  std::vector<ShardType> operands;
  std::vector<ShardType> results;
};

}  // namespace weft
