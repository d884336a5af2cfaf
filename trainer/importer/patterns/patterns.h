// Turns the graph of an imported program into the one that its model would have if it were written
// for Weft. Parameters keep their names and shapes. For one layer of `transformers`' Llama:
//
//   x * rsqrt(mean(x * x) + eps) * w                      rms_norm(x, w)
//   q = transpose(reshape(matmul))                        q = reshape(matmul)
//   q * cos + concat(-q[half:], q[:half]) * sin     =>    rotary(q, constant, constant)
//   k = reshape(broadcast(k))                             (the keys stay grouped)
//   attention(q, k, v, bias=where(mask, 0, -inf))         attention(q, k, v, causal=true)
//
// Whatever is not recognised is left to fusion.
#pragma once

#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "autograd/ir/builder.h"
#include "autograd/ir/graph.h"

namespace weft::trainer {

// Applies the rewrites below until none finds more to do.
absl::Status RewritePatterns(Graph& graph);

// Evaluates the nodes whose operands are all constants, up to a size.
std::vector<Tensor> FoldConstants(Builder& builder, const Node& node);
// Removes identities such as x * 1, and moves broadcasts after the ops that read them.
std::vector<Tensor> SimplifyAlgebra(Builder& builder, const Node& node);
// Moves transposes later, until they cancel or a product takes them in.
std::vector<Tensor> SinkTransposes(Builder& builder, const Node& node);
// Moves reshapes that flatten the batch later, until they cancel or a sum takes them in. The batch
// can then be split unevenly, and the loss taken in chunks.
std::vector<Tensor> SinkFlattening(Builder& builder, const Node& node);
// Finds norms, rotation and gated activations.
absl::StatusOr<bool> RecognizeLayers(Graph& graph);
// Finds attention that is written as two products and a softmax.
std::vector<Tensor> RecognizeAttention(Builder& builder, const Node& node);
// Gives attention its grouped keys in place of copies, and bounds in place of constant masks.
absl::StatusOr<bool> SimplifyAttention(Graph& graph);

// run_decompositions() writes attention as where(row is hidden, 0, softmax(scores)), whose gradient
// is NaN in a row that is -inf throughout. This gives such rows finite scores first.
std::vector<Tensor> GuardHiddenRows(Builder& builder, const Node& node);

}  // namespace weft::trainer
