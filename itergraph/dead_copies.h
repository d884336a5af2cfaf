// Takes out copies that change nothing, such as `%y = identity %x` or `update %w = %w`.
#pragma once

#include "autograd/passes/pass.h"

namespace weft {

// "remove-dead-copies": erases each `identity` and `assemble` that keeps its operand's layout, each
// update that writes a parameter or state back as it was, and what only those needed.
Pass RemoveDeadCopiesPass();

}  // namespace weft
