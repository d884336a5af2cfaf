// Hides transfers under computation. A collective is a start and a wait, so this is only order.
#pragma once

#include "autograd/passes/pass.h"

namespace weft {

// "overlap": starts each collective as soon as its operand exists, and waits for it just before its
// first use. One that reads an input stays where it is, since starting it early would only hold its
// result for longer.
Pass OverlapPass();

}  // namespace weft
