// The layouts that the decoder marks on its tensors, for dp, cp, ep and Megatron-style tp.
// Sharding works out all the others.
//
// ep is no axis of the mesh. It takes the inner part of cp, and then of dp, where ranks are
// nearest. Those ranks each hold some of the experts, and gather each other's tokens for them.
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

  // An input, [B, T] or [B].
  Tensor Batch(Tensor input) const;
  // [B, ...], with no axis for positions.
  Tensor PerSequence(Tensor x) const;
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

  // A stack of matrices: ep divides the experts, and tp their hidden units.
  Tensor ExpertWeight(Tensor weight, int units_axis) const;
  // From the residual stream's layout to what experts read: the tokens of all ep and tp ranks.
  Tensor ExpertInput(Tensor x) const;
  // From what they make, a sum over those ranks, back to the residual stream's layout.
  Tensor ExpertOutput(Tensor y) const;

 private:
  Layout Activation() const { return {mesh_, {{dp_}, {cp_}, {}}}; }
  Layout GatheredForExperts() const { return {mesh_, {{{dp_[0]}}, {{cp_[0]}}, {}}}; }
  Cuts ExpertCuts() const;

  Mesh mesh_;
  bool sequence_parallel_;
  Cuts dp_, cp_;  // The outer part, and then the part that ep takes, if any.
  Cut tp_, key_heads_, groups_;
};

}  // namespace weft::trainer
