// First values for parameters.
#pragma once

#include <cstdint>
#include <functional>
#include <span>

#include "absl/status/status.h"
#include "autograd/base/window.h"
#include "autograd/ir/graph.h"

namespace weft {

// Fills one rank's window of a parameter. Ranks call it at the same time, each for its own shard,
// so no rank needs the whole model.
using Initializer = std::function<absl::Status(const Value& parameter, const Window& window,
                                               std::span<float> values)>;

// Normal, with mean 0. An element depends on the seed, the parameter's name and its place in the
// whole tensor, so every layout starts from the same weights.
void FillNormal(uint64_t seed, double stddev, const Value& parameter, const Window& window,
                std::span<float> values);

// Zeros for scalars and vectors. Else normal, with variance 1 / (the first extent), which suits the
// right operand of a product.
Initializer DefaultInitializer(uint64_t seed);

}  // namespace weft
