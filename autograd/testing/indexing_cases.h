// Gathers, scatters, running sums and sorts that are large enough to take every path of a device's
// kernels, on numbers that tie or are not finite.
#pragma once

#include <memory>

#include "autograd/base/types.h"
#include "autograd/ir/graph.h"
#include "autograd/reference/interpreter.h"

namespace weft::autograd {

struct IndexingCase {
  std::unique_ptr<Graph> graph;
  Literals inputs;
};

// The numbers have type `dtype`. Every sum is exact in float32, in any order.
IndexingCase LargeIndexingCase(DType dtype);

}  // namespace weft::autograd
