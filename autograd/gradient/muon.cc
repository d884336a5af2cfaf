// Muon: Nesterov momentum, orthogonalised. It computes what torch.optim.Muon does with
// adjust_lr_fn = "match_rms_adamw". sharding/params/whole_matrices.h shares out the work.
#include <algorithm>
#include <cmath>

#include "autograd/base/status.h"
#include "autograd/gradient/optimizer_registry.h"
#include "autograd/ops/ops.h"

namespace weft::autograd {
namespace {

// The usual root mean square of AdamW's updates. Matching it lets the two share a learning rate.
constexpr double kUpdateRms = 0.2;

// `x` has the elements of `stored`, in which the axes before the last two count matrices.
Tensor MuonDirection(Tensor x, ShapeView stored, const std::string& name) {
  const auto refuse = [&](const auto&... why) {
    return x.builder().Fail(InvalidArgument("muon cannot train ", name, ": ", why...));
  };
  if (stored.size() < 2)
    return refuse("it is not a matrix; give it another optimizer through a parameter group");
  const int64_t rows = stored[stored.size() - 2];
  const int64_t columns = stored.back();
  const ShapeView shape = x.shape();
  size_t batch = 0;
  while (batch < shape.size() && NumElements(shape.subspan(batch)) > rows * columns) ++batch;
  if (NumElements(shape) != NumElements(stored) ||
      NumElements(shape.subspan(batch)) != rows * columns) {
    return refuse(ShapeToString(shape), " does not divide into the matrices of ",
                  ShapeToString(stored));
  }
  return Orthogonalize(x, static_cast<int64_t>(batch), rows) *
         (kUpdateRms * std::sqrt(static_cast<double>(std::max(rows, columns))));
}

void MuonUpdate(UpdateCall& call) {
  const double momentum = Setting<double>(call.optimizer, "momentum");
  for (size_t i = 0; i < call.gradients.size(); ++i) {
    const Tensor newest = call.gradients[i] * (1 - momentum);
    Tensor& mean = call.state[0][i];
    mean = mean * momentum + newest;
    call.directions.push_back(MuonDirection(mean * momentum + newest, call.stored_shapes[i],
                                            call.parameters[i].value()->name()));
  }
}

const OptimizerRegistration kMuon({
    .name = "muon",
    .settings = {{"momentum", 0.95}},
    .check =
        [](const NamedOptimizer& muon) {
          const double momentum = Setting<double>(muon, "momentum");
          return momentum >= 0 && momentum < 1
                     ? absl::OkStatus()
                     : InvalidArgument("Muon's momentum must be at least 0 and below 1");
        },
    .state = [](const NamedOptimizer&) { return std::vector<std::string>{".muon_momentum"}; },
    .update = MuonUpdate,
    .hidden_matrices_only = true,
});

}  // namespace
}  // namespace weft::autograd
