// Which parameters a step leaves alone, and in which type it holds them.
#pragma once

#include "autograd/gradient/optimizer.h"
#include "autograd/ir/graph.h"
#include "trainer/engine/options.h"

namespace weft::trainer {

bool IsFrozen(const EngineOptions& options, const Value& input);

// The parameters that are held in bfloat16 alone. `options` must outlive the result.
ParameterFilter HeldNarrow(const EngineOptions& options, bool mixed_precision, bool on_gpu);
// The same, at the precision and on the device that the options come to.
ParameterFilter HeldNarrow(const EngineOptions& options, const Mesh& mesh);

}  // namespace weft::trainer
