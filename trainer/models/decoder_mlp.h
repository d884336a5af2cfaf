// The decoder's MLP block.
#pragma once

#include "trainer/models/decoder_modules.h"

namespace weft::trainer {

// From x[B, T, width], which is whole on every tp rank, to a sum over those ranks.
Tensor MlpBlock(const LayerModules& layer, Tensor x);

}  // namespace weft::trainer
