// An optimizer from outside the core: momentum, divided by its root mean square over each matrix.
// It is not elementwise, so sharded state makes the ranks add up their sums of squares.
#include <string>
#include <vector>

#include "autograd/gradient/optimizer_registry.h"
#include "autograd/ops/ops.h"

namespace weft::trainer {
namespace {

void NormalizedUpdate(UpdateCall& call) {
  const double momentum = Setting<double>(call.optimizer, "momentum");
  const double eps = Setting<double>(call.optimizer, "eps");
  for (size_t i = 0; i < call.gradients.size(); ++i) {
    Tensor& velocity = call.state[0][i];
    velocity = velocity * momentum + call.gradients[i];
    const auto count = static_cast<double>(NumElements(velocity.shape()));
    call.directions.push_back(velocity / (Sqrt(Sum(velocity * velocity) / count) + eps));
  }
}

const OptimizerRegistration kNormalized({
    .name = "normalized",
    .settings = {{"momentum", 0.9}, {"eps", 1e-20}},
    .state = [](const NamedOptimizer&) { return std::vector<std::string>{".velocity"}; },
    .update = NormalizedUpdate,
    .hidden_matrices_only = true,
});

}  // namespace
}  // namespace weft::trainer
