#include "trainer/planner/search/layer_kinds.h"

#include <algorithm>
#include <map>
#include <utility>

#include "autograd/base/status.h"
#include "trainer/models/flops.h"

namespace weft::trainer {

absl::StatusOr<std::vector<LayerKind>> KindsOfLayers(const TrainingTask& task) {
  constexpr int64_t kMostKinds = 4;
  const int64_t layers = task.shape().layers;
  std::map<std::pair<double, int64_t>, std::vector<int64_t>> by_cost;
  for (int64_t layer = 0; layer < layers; ++layer) {
    WEFT_ASSIGN_OR_RETURN(const Model alone, task.Build(/*batch=*/1, {}, std::vector{layer}));
    int64_t weights = 0;
    for (const auto& [name, info] : alone.weights) weights += NumElements(info.stored_shape);
    by_cost[{TrainingFlops(*alone.graph, /*frozen=*/{}), weights}].push_back(layer);
  }
  std::vector<LayerKind> kinds;
  std::vector<int64_t> in_order;
  for (const auto& [cost, alike] : by_cost) {
    kinds.push_back({alike[0], std::ssize(alike)});
    in_order.insert(in_order.end(), alike.begin(), alike.end());
  }
  if (std::ssize(kinds) <= kMostKinds) return kinds;
  kinds.clear();
  for (int64_t i = 0; i < kMostKinds; ++i) {
    const int64_t begin = layers * i / kMostKinds;
    const int64_t end = layers * (i + 1) / kMostKinds;
    kinds.push_back({in_order[(begin + end) / 2], end - begin});
  }
  return kinds;
}

}  // namespace weft::trainer
