// Groups a model's layers by their cost, so that the search need only time one of each group.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "trainer/models/task.h"

namespace weft::trainer {

struct LayerKind {
  int64_t example;  // A layer's number.
  int64_t count;

  bool operator==(const LayerKind&) const = default;
};

// From the cheapest to the costliest. Layers are of one kind if they have as many FLOPs and
// weights. If that gives more than a few kinds, neighbours in that order share one.
absl::StatusOr<std::vector<LayerKind>> KindsOfLayers(const TrainingTask& task);

}  // namespace weft::trainer
