// From a layout for every value to a program that each rank runs on its own shards.
#pragma once

#include "autograd/passes/pass.h"
#include "sharding/notes.h"

namespace weft {

// "partition": wherever a value's layout is not the one that a node's rule needs or gives, inserts
// the slices and collectives between the two. A value is brought into each layout only once.
// Outputs end up reduced, and updates in the layout of what they replace.
Pass PartitionPass(ShardingNotes* notes = nullptr);

}  // namespace weft
