#pragma once

#include <cstdint>

#include "autograd/passes/pass.h"

namespace weft {

struct LossChunking {
  // Each chunk reads the head's weight again, so a product wants many rows; memory wants few.
  int64_t max_rows = 512;
  int64_t max_bytes = int64_t{128} << 20;
};

// "chunk-loss": where logits come from a product and go only into a cross entropy, computes them a
// chunk of rows at a time. Each chunk yields its share of both of the product's gradients at once,
// so logits are neither kept nor computed twice.
Pass ChunkLossPass(LossChunking limits = {});

}  // namespace weft
