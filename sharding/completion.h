// Sharding propagation, as in GSPMD: from a few marks to a layout for every value.
//
//   %x = input : f32[8,16]<dp, _>               marked
//   %up = parameter : f32[16,64]<_, tp>         marked
//   %down = parameter : f32[64,16]              becomes <tp, _>, to match the columns of %h
//   %h = matmul %x, %up                         becomes <dp, tp>
//   %y = matmul %h, %down                       becomes <dp, _ | sum tp>
#pragma once

#include "autograd/passes/pass.h"
#include "sharding/notes.h"

namespace weft {

// "data-parallel": marks the batch as split over the mesh's `dp` axis, if it has one. The batch is
// the first axis of the input with the most axes, and of every other input with the same extent
// there. An axis that the user marked is left alone.
Pass DataParallelPass();

// "complete": spreads splits forwards and backwards through the ops' rules, then decides which
// values stay partial. Marks are kept, and an axis that no mark reaches is replicated. Every op
// needs a sharding rule, so decompose the others first.
Pass CompletionPass(ShardingNotes* notes = nullptr);

}  // namespace weft
