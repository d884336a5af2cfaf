// The layouts that the decoder marks on its tensors, for dp, cp and Megatron-style tp. Sharding
// works out all the others.
#pragma once

#include "autograd/ir/builder.h"
#include "autograd/ir/layout.h"
#include "trainer/models/folder/model_config.h"
#include "trainer/models/model.h"

namespace weft::trainer {

class Marks {
 public:
  Marks(const ModelConfig& config, const ModelLayout& layout);

  const Mesh& mesh() const { return mesh_; }

  // How tp divides the vocabulary's rows or an MLP's hidden units, attention's key heads, and the
  // query heads of each key head.
  Cuts units() const { return {tp_}; }
  Cuts key_heads() const { return {key_heads_}; }
  Cuts query_heads() const { return {key_heads_, groups_}; }
  bool splits_heads() const { return tp_.pieces > 1; }

  // Tokens or targets.
  Tensor Batch(Tensor ids) const;
  // A weight whose axes from `first` on each take one of `cuts`.
  Tensor Weight(Tensor weight, int first, const Cuts& cuts) const;
  // Likewise for an activation [B, T, ...].
  Tensor Heads(Tensor x, int first, const Cuts& cuts) const;
  // The residual stream. Sequence parallelism splits its positions over tp.
  Tensor Residual(Tensor x) const;
  // What a block reads: all of its positions on every tp rank.
  Tensor BlockInput(Tensor x) const;
  // What a block makes: a sum over the ranks that share it.
  Tensor BlockOutput(Tensor y, const Cuts& shared_over) const;

 private:
  Layout Activation() const { return {mesh_, {{{dp_}}, {{cp_}}, {}}}; }

  Mesh mesh_;
  bool sequence_parallel_;
  Cut dp_, cp_, tp_, key_heads_, groups_;
};

}  // namespace weft::trainer
