// Reorders nodes to lower the peak of memory. Here `%s` frees the large `%a`, so it moves up:
//
//   %a = exp %x                %a = exp %x
//   %b = exp %y         ->     %s = sum_squares %a
//   %s = sum_squares %a        %b = exp %y
#pragma once

#include "autograd/passes/pass.h"

namespace weft {

// "order-for-memory": runs a node ahead of its turn, within its own stage, microbatch and part, as
// soon as it is ready and would free more than it takes. The last reader of a gathered parameter
// counts as freeing it, so readers of one parameter come together and fewer are held at once.
Pass MemoryOrderPass();

}  // namespace weft
