// Passes that only take work away.
#pragma once

#include "autograd/passes/pass.h"

namespace weft {

// "dce": erases the nodes that no output depends on.
Pass DeadCodePass();

// "cse": merges nodes that compute the same thing in the same stage and microbatch.
Pass CommonSubexpressionPass();

// "disable-dropout": sets every dropout rate to 0, for evaluation.
Pass DisableDropoutPass();

}  // namespace weft
