// "pad-logits": stores logits and their gradient with each row padded to 128 bytes.
//
// cuBLASLt's fast kernels need aligned rows, which a vocabulary of 50,257 does not give. Otherwise
// each of the head's three products would copy the logits to or from a padded workspace.
//
//   %logits = matmul %x, %w                   %logits = matmul %x, %w (row_multiple=64)
//   %d = softmax_stats_grad %logits    =>     %d = softmax_stats_grad %logits (row_multiple=64)
//   %dx = matmul %d, %w                       %dx = matmul %d, %w
//
// `row_multiple` changes only how a node's first result is stored, and no shape or layout, so it
// suits any split of the vocabulary. Nothing reads the padding. Only products and the loss's
// kernels take a pitch, so logits that anything else reads stay dense, and the pass must run last.
#pragma once

#include <cstdint>

#include "absl/status/status.h"
#include "autograd/ir/graph.h"
#include "autograd/passes/pass.h"

namespace weft::runtime::cuda {

Pass PadLogitsPass();

bool HasPaddedRows(const Value& value);
// The distance between the rows of `value` in elements, for a shard with `columns` in its last
// axis.
int64_t RowPitch(const Value& value, int64_t columns);

// Refuses a node whose padding the pass would not have given it, as in a graph written by hand.
absl::Status CheckPaddedRows(const Node& node);

}  // namespace weft::runtime::cuda
