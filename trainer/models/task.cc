#include "trainer/models/task.h"

#include <utility>

#include "autograd/base/registry.h"
#include "autograd/base/status.h"

namespace weft::trainer {

TaskRegistration::TaskRegistration(TaskKind kind) {
  autograd::Registry<TaskKind>::Global().Add(std::move(kind));
}

absl::StatusOr<std::shared_ptr<const TrainingTask>> OpenTask(const RunConfig& config,
                                                             Weights weights) {
  const TaskKind* fallback = nullptr;
  for (const TaskKind* kind : autograd::Registry<TaskKind>::Global().All()) {
    if (!kind->recognizes) {
      fallback = kind;
    } else if (kind->recognizes(config.model)) {
      return kind->open(config, weights);
    }
  }
  if (fallback == nullptr) return InvalidArgument(config.model.path, ": is no known kind of model");
  return fallback->open(config, weights);
}

}  // namespace weft::trainer
