// Describes the ops that only rearrange elements within a rank as lists of strided copies. A device
// then needs just one copy kernel for all of them.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "autograd/base/types.h"
#include "autograd/base/window.h"
#include "runtime/plan/binding.h"

namespace weft::runtime {

// Where a box of elements lies in an array.
struct Strided {
  // All of a row-major array.
  static Strided Dense(ShapeView shape) { return {RowMajorStrides(shape)}; }
  // The part of the storage of `held` that starts at the corner of `box`.
  static Strided Within(const Window& held, const Window& box);

  Shape strides;
  int64_t first = 0;
};

// Copies a box from one array of a list to one of another list.
struct Move {
  int source = 0;
  int destination = 0;
  Shape shape;
  Strided from;
  Strided to;
  int64_t element_bytes;
};

struct Rearrangement {
  std::optional<double> fill;  // What the first result is set to, before the moves.
  std::vector<Move> moves;     // From operands to results, in order.
};

// Of a transpose, broadcast, slice, slice_scatter, concat, split, assemble or to_partial.
Rearrangement RearrangementOf(const BoundNode& bound);

}  // namespace weft::runtime
