// Divides the optimizer, so that its parts can overlap with transfers and move one by one:
//
//   update a and b, gather a, gather b     ->     update a, start gather a, update b, start gather
//   b
#pragma once

#include "autograd/passes/pass.h"

namespace weft {

// "split-updates": gives each update a part for each gather of its results or, where there is none,
// for each reduction of its gradients. The parts end the step, in the order in which the next one
// reads their parameters. Each is followed by the start of its gathers, whose waits come last.
//
// An update of offloaded state keeps its parts and their order, which bound the memory it takes.
Pass SplitUpdatesPass();

}  // namespace weft
