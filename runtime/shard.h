// What one rank holds of a tensor, and the whole tensor.
#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "autograd/base/types.h"
#include "autograd/base/window.h"
#include "autograd/ir/graph.h"

namespace weft {

// Points into an executor's arena, at an address that never changes.
struct Shard {
  const Value* value = nullptr;  // Gives the global type and the layout.
  int rank = 0;
  // Absent, with null `data`, if the rank is off the value's mesh.
  std::optional<Window> window;
  void* data = nullptr;

  // Copies this rank's part, if any, out of the whole tensor. Of a partial value the first rank
  // takes it all, and the others the reduction's identity.
  void CopyFromWhole(const void* whole) const;
};

struct WholeTensor {
  TensorType type;
  std::vector<std::byte> bytes;
};

}  // namespace weft
