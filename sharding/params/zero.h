// ZeRO: shards what is stored between steps over the data-parallel ranks. It does so by changing
// layouts, here those of a matrix w:
//
//   level   moments    gradient   w
//   0       <_, _>     <_, _>     <_, _>
//   1       <dp, _>    <_, _>     <_, _>      w is updated in shards, which are then gathered
//   2       <dp, _>    <dp, _>    <_, _>      each microbatch's gradient may be reduced at once
//   3       <dp, _>    <dp, _>    <dp, _>     w is gathered for the layers that read it
//
// If w has a narrow copy, w itself is sharded from level 1 on, and only that copy is gathered.
#pragma once

#include <cstdint>

#include "autograd/passes/pass.h"
#include "sharding/tensor_parallel.h"

namespace weft {

struct ZeroOptions {
  // 1 shards the optimizer's state, 2 the gradients too, and 3 the parameters too.
  int level = 0;
  // Shard within groups of this many neighbours, and replicate across them. 0: one group.
  int64_t group = 0;
  // At levels 2 and 3: sum whole gradients over the microbatches and reduce them once, which takes
  // more memory and less traffic than reducing each microbatch's at once.
  bool whole_accumulators = false;
};

// Among how many ranks of `mesh` the state is sharded. 1 means that it is not.
int64_t StateShards(const Mesh& mesh, const ZeroOptions& options);

// "shard-state": runs between completion and partitioning, and only changes layouts and adds marks.
// Partitioning then makes the reduce-scatters and gathers, and `place-transfers` places them.
Pass ShardStatePass(const ZeroOptions& options);

}  // namespace weft
