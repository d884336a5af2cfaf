// SGD and AdamW. Each updates a whole list of parameters in one op: see autograd/ops/updates.cc.
#include <cmath>

#include "autograd/base/status.h"
#include "autograd/gradient/optimizer_registry.h"

namespace weft::autograd {
namespace {

// The op has the optimizer's name, and its settings as attributes.
std::vector<Tensor> FusedOp(const UpdateCall& call, std::vector<Tensor> scalars) {
  std::vector<Tensor> operands = std::move(scalars);
  operands.insert(operands.end(), call.parameters.begin(), call.parameters.end());
  operands.insert(operands.end(), call.gradients.begin(), call.gradients.end());
  for (const std::vector<Tensor>& list : call.state)
    operands.insert(operands.end(), list.begin(), list.end());
  Attributes attributes = call.optimizer.settings;
  attributes.emplace_back("weight_decay", call.optimizer.weight_decay);
  return call.step.builder().MultiOp(call.optimizer.name, operands, attributes,
                                     (1 + call.state.size()) * call.parameters.size());
}

const OptimizerRegistration kSgd({
    .name = "sgd",
    .fused_update =
        [](const UpdateCall& call) {
          return FusedOp(call, {call.learning_rate, call.gradient_scale});
        },
});

absl::Status CheckAdamW(const NamedOptimizer& adam) {
  const auto within = [&](std::string_view name, double limit) {
    return Setting<double>(adam, name) >= 0 && Setting<double>(adam, name) < limit;
  };
  if (within("eps", INFINITY) && within("beta1", 1) && within("beta2", 1)) return absl::OkStatus();
  return InvalidArgument("AdamW's eps must be 0 or more, and its betas in [0, 1)");
}

const OptimizerRegistration kAdamW({
    .name = "adamw",
    .settings = {{"beta1", AdamW().beta1},
                 {"beta2", AdamW().beta2},
                 {"eps", AdamW().eps},
                 {"amsgrad", false}},
    .check = CheckAdamW,
    .state =
        [](const NamedOptimizer& adam) {
          std::vector suffixes = {std::string(kMeanSuffix), std::string(kVarianceSuffix)};
          if (Setting<bool>(adam, "amsgrad")) suffixes.emplace_back(kMaxVarianceSuffix);
          return suffixes;
        },
    .fused_update =
        [](const UpdateCall& call) {
          return FusedOp(call, {call.learning_rate, call.gradient_scale, call.step});
        },
});

}  // namespace
}  // namespace weft::autograd
