#include "autograd/gradient/optimizer_registry.h"

#include <cmath>
#include <utility>

#include "autograd/base/registry.h"
#include "autograd/base/status.h"

namespace weft {
namespace {

using autograd::Registry;

NamedOptimizer ByName(const NamedOptimizer& named) { return named; }
NamedOptimizer ByName(const Sgd& sgd) { return {"sgd", sgd.weight_decay}; }
NamedOptimizer ByName(const AdamW& adam) {
  return {
      "adamw",
      adam.weight_decay,
      {{"beta1", adam.beta1}, {"beta2", adam.beta2}, {"eps", adam.eps}, {"amsgrad", adam.amsgrad}}};
}

}  // namespace

OptimizerRegistration::OptimizerRegistration(OptimizerDef optimizer) {
  CHECK(!optimizer.update != !optimizer.fused_update)
      << "optimizer " << optimizer.name << " needs either `update` or `fused_update`";
  Registry<OptimizerDef>::Global().Add(std::move(optimizer));
}

const OptimizerDef* FindOptimizer(std::string_view name) {
  return Registry<OptimizerDef>::Global().Find(name);
}

std::vector<const OptimizerDef*> AllOptimizers() { return Registry<OptimizerDef>::Global().All(); }

absl::StatusOr<NamedOptimizer> ResolveOptimizer(const OptimizerChoice& choice) {
  NamedOptimizer optimizer = std::visit([](const auto& each) { return ByName(each); }, choice);
  const OptimizerDef* def = FindOptimizer(optimizer.name);
  if (def == nullptr) {
    return InvalidArgument("there is no optimizer named \"", optimizer.name, "\"; there are ",
                           Registry<OptimizerDef>::Global().Names());
  }
  if (!std::isfinite(optimizer.weight_decay) || optimizer.weight_decay < 0)
    return InvalidArgument("weight_decay must be 0 or more");
  for (const auto& [name, value] : std::exchange(optimizer.settings, def->settings)) {
    const auto setting =
        std::ranges::find(optimizer.settings, name, &Attributes::value_type::first);
    if (setting == optimizer.settings.end() || setting->second.index() != value.index())
      return InvalidArgument("optimizer ", def->name, " has no setting ", name, " of that type");
    setting->second = value;
  }
  if (def->check) WEFT_RETURN_IF_ERROR(def->check(optimizer));
  return optimizer;
}

std::vector<std::string> StateSuffixes(const OptimizerChoice& choice) {
  const absl::StatusOr<NamedOptimizer> optimizer = ResolveOptimizer(choice);
  const OptimizerDef* def = optimizer.ok() ? FindOptimizer(optimizer->name) : nullptr;
  return def != nullptr && def->state ? def->state(*optimizer) : std::vector<std::string>();
}

}  // namespace weft
