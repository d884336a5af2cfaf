#include "trainer/planner/expert_counts.h"

#include "autograd/ops/experts.h"

namespace weft::trainer {

std::optional<ExpertCounts> ExpertCountsOf(const Model& model) {
  ExpertCounts mixture;
  for (const Node& node : model.graph->nodes()) {
    if (!node.op().grouped_product) continue;
    // LoRA turns `experts` into grouped products, whose choices come last.
    const Value* choices = node.Is("experts") ? node.operand(autograd::ExpertOperands::kChoices)
                                              : node.operands().back();
    mixture.picks = choices->shape().back();
  }
  for (const auto& [name, info] : model.weights) {
    if (!info.is_in_source()) continue;
    const int64_t size = NumElements(info.stored_shape);
    if (info.stacks_experts) mixture.experts = info.stored_shape[0];
    mixture.parameters += size;
    mixture.active_parameters +=
        info.stacks_experts ? size / mixture.experts * mixture.picks : size;
  }
  return mixture.experts > 0 ? std::optional(mixture) : std::nullopt;
}

}  // namespace weft::trainer
