// Keeps softmaxes right under a huge finite mask, such as -1e9, that covers a whole row.
//
// Attention's gradient, LogSoftmax and CrossEntropy all subtract a row's log-sum-exp from its
// scores. Beside so large a number, the log of the sum is lost to rounding: each of n equal scores
// would get a probability of 1, and not 1 / n. So those functions first subtract the row's largest,
// which leaves the softmax as it is. They skip that for what is made from products, parameters,
// small constants and -inf alone.
#pragma once

#include <cstdint>
#include <vector>

#include "autograd/ir/builder.h"
#include "autograd/ir/graph.h"
#include "autograd/ops/ops.h"

namespace weft::autograd {

// `logits`, less their largest along `axis` if they may have been masked.
Tensor ShiftedIfMasked(Tensor logits, int64_t axis);

// Results to take the place of those of `node`, if it is attention whose bias may hold such a mask.
// Otherwise none.
std::vector<Tensor> GuardHugeBias(Builder& builder, const Node& node);

// Attention() as one node, for callers that rewrite its bias and then apply GuardHugeBias.
Tensor UnguardedAttention(Tensor q, Tensor k, Tensor v, Tensor positions,
                          const AttentionOptions& options);

}  // namespace weft::autograd
