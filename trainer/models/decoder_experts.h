// The decoder's sparse block: a router and its experts, and the measures of how evenly it routes.
#pragma once

#include <vector>

#include "trainer/models/decoder_modules.h"

namespace weft::trainer {

class ExpertBlocks {
 public:
  // `lengths`, i32[B], counts each sequence's tokens before its padding. Without it nothing is
  // measured.
  explicit ExpertBlocks(Tensor lengths = {}) : lengths_(lengths) {}

  // `x` and the result, [B, T, width], are laid out as the residual stream.
  Tensor Apply(const LayerModules& layer, Tensor x);

  // These two are over the blocks so far, of which there must be one. Padding does not count.

  // The mean over layers and sequences of E * sum(f * p), where f is an expert's picks for each
  // token and p its mean probability. Pooling the sequences would tie the microbatches together.
  Tensor BalanceLoss() const;
  // The busiest expert's tokens, over the mean of its layer.
  Tensor Load() const;

 private:
  // bool[B, T, 1], which is false for padding.
  Tensor IsText(int64_t positions) const;
  void Measure(const Marks& marks, Tensor probabilities, Tensor choices);

  Tensor lengths_;
  // For each layer. They are summed over ranks and layers only at the end, so that no layer waits
  // for other replicas, and no microbatch sends one on to the next pipeline stage.
  std::vector<Tensor> balance_losses_;
  std::vector<Tensor> tokens_of_experts_;
};

}  // namespace weft::trainer
