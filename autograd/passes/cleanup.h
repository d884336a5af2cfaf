// Passes that only remove work. Here "cse" makes %y read %a twice, and "dce" erases %unused:
//
//   %a = exp %x
//   %b = exp %x               =>     %a = exp %x
//   %unused = sin %a                 %y = add %a, %a
//   %y = add %a, %b
#pragma once

#include "autograd/passes/pass.h"

namespace weft {

// "dce": erases the nodes that no output depends on.
Pass DeadCodePass();

// "cse": merges nodes that compute the same thing in the same stage and microbatch.
Pass CommonSubexpressionPass();

// "disable-dropout": for evaluation, sets each dropout rate to 0 and `training` attribute to false.
Pass DisableDropoutPass();

}  // namespace weft
