// The two sides of MFU: the arithmetic that a model needs, and the most that its devices can do.
#pragma once

#include <optional>
#include <string_view>

#include "autograd/gradient/optimizer.h"
#include "autograd/ir/graph.h"

namespace weft {

// Of one training step of `model`, a forward graph that is not yet partitioned: its matrix products
// and causal attention, and those of their gradients that some trained weight needs. Recomputation
// does not count.
double TrainingFlops(const Graph& model, const ParameterFilter& frozen);

// One core's float32 rate, from about two milliseconds of multiply-adds.
double CorePeakFlops();

// The maker's dense figure for one GPU with this in its name, if it is known.
std::optional<double> GpuPeakFlops(std::string_view name, DType compute);

}  // namespace weft
