// Reverse-mode differentiation, as a graph transform. Gradients are ordinary nodes, added at the
// builder's insertion point, so differentiating them again gives any order.
#pragma once

#include <vector>

#include "absl/types/span.h"
#include "autograd/ir/builder.h"

namespace weft {

// For each of `inputs`, which may be any values of the graph, the gradient of the sum of
// outputs[i] · seeds[i]. It is absent where no output depends on the input differentiably.
std::vector<Tensor> VectorJacobianProduct(absl::Span<const Tensor> outputs,
                                          absl::Span<const Tensor> seeds,
                                          absl::Span<const Tensor> inputs);

// The same for a scalar `loss`.
std::vector<Tensor> Gradients(Tensor loss, absl::Span<const Tensor> inputs);

}  // namespace weft
