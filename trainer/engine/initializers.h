// First values for parameters.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "autograd/base/window.h"
#include "autograd/ir/graph.h"

namespace weft {

class Checkpoint;

// Fills one rank's window of a parameter. Ranks call it at the same time, each for its own shard,
// so no rank needs the whole model.
using Initializer = std::function<absl::Status(const Value& parameter, const Window& window,
                                               std::span<float> values)>;

// Normal, with mean 0. An element depends on the seed, the parameter's name and its place in the
// whole tensor, so every layout starts from the same weights.
void FillNormal(uint64_t seed, double stddev, const Value& parameter, const Window& window,
                std::span<float> values);

// As PEFT starts a matrix of an adapter: A is uniform within 1 / √(its inputs), and B is zeros.
void FillAdapter(uint64_t seed, const Value& parameter, const Window& window,
                 std::span<float> values);

// Cuts a window along its first axis into runs of about a million values, in order.
std::vector<Window> InRuns(const Window& window);

// Fills `elements`, which are of a floating type, without holding the window in float32.
absl::Status FillAs(DType dtype, const Initializer& initializer, const Value& parameter,
                    const Window& window, void* elements);

// Gives the parameters that `checkpoint` holds. That must outlive the result.
Initializer InitializerFrom(const Checkpoint& checkpoint);

// Zeros for scalars and vectors, and FillAdapter for adapters. Else normal, with variance 1 / (the
// first extent), which suits the right operand of a product.
Initializer DefaultInitializer(uint64_t seed);

}  // namespace weft
