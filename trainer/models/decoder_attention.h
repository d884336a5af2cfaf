// The decoder's attention block: projections, norms and rotation of queries and keys, and the KV
// cache.
#pragma once

#include <cstdint>
#include <vector>

#include "trainer/models/decoder_modules.h"

namespace weft::trainer {

// Where the tokens lie in their text.
struct Positions {
  Tensor of_tokens;    // i32[T]
  int64_t limit = 0;   // All positions are below this.
  Tensor row_starts;   // i32[B, T], if rows are packed: the first position that each token sees.
  Tensor text_length;  // i32[1], only when decoding. The keys of earlier steps are then cached.
};

class AttentionBlocks {
 public:
  // Computes the rotary angles, which the layers share.
  AttentionBlocks(const ModelConfig& config, const Positions& positions);

  // From x[B, T, width], which is whole on every tp rank, to a sum over those ranks.
  Tensor Apply(const LayerModules& layer, Tensor x) const;

 private:
  struct Angles {
    Tensor cos, sin;
  };

  Tensor Rotate(const LayerSpec& spec, Tensor x) const;

  Positions positions_;
  std::vector<Angles> angles_;  // One for each of the config's rotations.
};

}  // namespace weft::trainer
