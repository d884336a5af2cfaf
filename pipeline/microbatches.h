// Gradient accumulation: runs a step's batch as several microbatches, one after another.
//
// Microbatches are a mesh axis that runs in time. Sharding splits the batch over it like any other
// axis, and so finds every sum that spans microbatches, such as a gradient or a count of scored
// tokens. Unrolling then turns each such sum into a running total:
//
//   before:  total = all_reduce(matmul(xᵀ, dy))     over the microbatch axis
//   after:   total = matmul(x0ᵀ, dy0) + matmul(x1ᵀ, dy1)
//
// The result is that of the whole batch for any graph, and microbatches may be uneven or empty.
#pragma once

#include "autograd/passes/pass.h"

namespace weft {

// "split-microbatches": adds a microbatch axis of size `count` to the mesh. Every mark that splits
// a value over `dp` now also splits it over that axis. It must run before layouts are completed.
Pass SplitMicrobatchesPass(int count);

// "unroll": removes the axis again. Nodes that use it are repeated for each microbatch in turn, and
// reductions over it become running totals.
Pass UnrollMicrobatchesPass();

}  // namespace weft
