// Divides the optimizer, so that its parts can overlap with transfers and move one by one:
//
//   before   update a and b, gather a, gather b
//   after    update a, start gathering a, update b, start gathering b, wait for a, wait for b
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
