// Attention in PyTorch's order of axes.
#pragma once

#include "autograd/ir/builder.h"
#include "autograd/ops/ops.h"

namespace weft::trainer {

// q, k, v and the result are [batch, head, position, channel]. Keys and values may have fewer
// heads, and values another number of channels. The bias broadcasts to [batch, head, query, key].
Tensor HeadsFirstAttention(Tensor q, Tensor k, Tensor v, AttentionOptions options);

}  // namespace weft::trainer
