// Spells attention's bounds in ordinary ops. attention.h says which keys each bound lets a query
// see.
#pragma once

#include "autograd/ops/attention.h"
#include "autograd/ops/support.h"

namespace weft::autograd {

// The positions that the operands state for the keys, or else the keys' indices.
Tensor KeyPositions(const AttentionMask& mask, Operands operands);

// One condition for each bound that the mask has. A query sees a key if all of them hold.
//
// `keys` holds the keys' positions. The conditions broadcast to scores of five axes, with the batch
// first, the queries at `query_axis` and the keys last.
Tensors BoundConditions(const AttentionMask& mask, Operands operands, Tensor keys, int query_axis);

}  // namespace weft::autograd
