// Shares out the update's ops on whole matrices, such as Muon's `orthogonalize`.
//
// No rank need hold a whole matrix, and several may hold the same part of it. So the matrices that
// agree in shape, layout and stage are stacked, and the stack is resharded until each rank has
// whole ones that no other has. With tp=2 and dp=2, at zero 0:
//
//   %stack = concat ...           : [4,64,16]<_, tp, _>
//   %mine = reshard %stack        : [4,64,16]<dp*tp, _, _>    a slice, and an all-to-all over tp
//   %done = orthogonalize %mine   : [4,64,16]<dp*tp, _, _>
//   %back = reshard %done         : [4,64,16]<_, tp, _>       an all-to-all, and a gather over dp
//
// A stack has only a few matrices for each rank, which bounds the memory. Its transfers can overlap
// the arithmetic on the stacks before and after it.
#pragma once

#include <cstdint>

#include "autograd/passes/pass.h"

namespace weft {

struct WholeMatrixOptions {
  // The type in which the matrices travel and are multiplied.
  DType dtype = DType::kF32;
  // A stack has one matrix for each rank, or as many as keep a rank's part of it within this size.
  int64_t stack_bytes = 4 << 20;
};

// Whether the pass below takes this node, which should not be decomposed until then.
bool IsWholeMatrixUpdate(const Node& node);

// "share-matrices": runs after "shard-state" and before partitioning, and decomposes those nodes.
Pass ShareMatricesPass(const WholeMatrixOptions& options);

}  // namespace weft
