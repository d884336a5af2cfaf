// What one rank holds of a tensor, and the whole tensor.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "autograd/base/types.h"
#include "autograd/base/window.h"
#include "autograd/ir/graph.h"

namespace weft {

// A tensor's place in an executor's memory. It never moves.
struct Shard {
  const Value* value = nullptr;  // Gives the global type and the layout.
  int rank = 0;
  // Absent if the rank is not in the value's mesh.
  std::optional<Window> window;
  int64_t offset = 0;  // In the plan.

  int64_t bytes() const { return window ? window->size() * SizeOf(value->dtype()) : 0; }

  // Copies this rank's part, if any, out of the whole tensor. For a partial value, the first rank
  // takes the data and the others the reduction's identity, so that reducing them gives the tensor.
  void CopyFromWhole(const void* whole, void* data) const;
};

struct WholeTensor {
  TensorType type;
  std::vector<std::byte> bytes;
};

}  // namespace weft
