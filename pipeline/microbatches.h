// Gradient accumulation, as a pipeline of one stage.
//
// Microbatches are a mesh axis that runs in time. Sharding splits the batch over it like any other,
// so it finds every sum that spans microbatches, such as a gradient or a count of scored tokens.
// The result is that of the whole batch for any graph, and microbatches may be uneven or empty.
#pragma once

#include "autograd/passes/pass.h"

namespace weft {

// "split-microbatches": adds the microbatch axis to the mesh, and cuts into `count` pieces whatever
// marks split over `dp`. Runs before completion.
Pass SplitMicrobatchesPass(int count);

// "unroll": takes the axis away again. Nodes that use it are repeated for each microbatch in turn,
// and reductions over it become running totals.
Pass UnrollMicrobatchesPass();

}  // namespace weft
