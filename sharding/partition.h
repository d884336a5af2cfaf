// SPMD partitioning: from a layout for every value to a program that each rank runs on its shards.
//
//   %y = matmul %h, %w : <_, _ | sum tp>          %y = matmul %h, %w : <_, _ | sum tp>
//   %z = gelu %y : <_, _>                  =>     %started = all_reduce %y : <_, _>
//                                                 %whole = wait %started
//                                                 %z = gelu %whole : <_, _>
#pragma once

#include "autograd/passes/pass.h"
#include "sharding/notes.h"

namespace weft {

// "partition": wherever a value's layout is not the one that a node's rule needs or gives, inserts
// the slices and collectives between the two. A value is brought into each layout only once.
// Outputs end up reduced, and updates in the layout of what they replace.
Pass PartitionPass(ShardingNotes* notes = nullptr);

}  // namespace weft
