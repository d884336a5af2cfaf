#include "trainer/planner/expert_counts.h"

#include "autograd/ops/experts.h"

namespace weft::trainer {

std::optional<ExpertCounts> ExpertCountsOf(const Model& model) {
  ExpertCounts counts;
  for (const Node& node : model.graph->nodes()) {
    if (node.op().grouped_product) counts.picks = autograd::ChoicesOf(node)->shape().back();
  }
  for (const auto& [name, info] : model.weights) {
    if (!info.is_in_source()) continue;
    const int64_t size = NumElements(info.stored_shape);
    if (info.stacks_experts) counts.experts = info.stored_shape[0];
    counts.parameters += size;
    counts.active_parameters += info.stacks_experts ? size / counts.experts * counts.picks : size;
  }
  return counts.experts > 0 ? std::optional(counts) : std::nullopt;
}

}  // namespace weft::trainer
