#include "pipeline/body.h"

#include <algorithm>

#include "autograd/ir/collectives.h"

namespace weft::pipeline {

Body::Body(const Graph& graph)
    : has_axis_(graph.mesh().FindAxis(kMicrobatchAxis).has_value()),
      microbatches_(has_axis_ ? static_cast<int>(graph.mesh().axes()[kMicrobatchAxisIndex].size)
                              : 1) {
  for (const Node& node : graph.nodes()) {
    if (IsMerge(node) && Reduces(node)) FindTerms(node);
  }
}

bool Body::Contains(const Value* value) const {
  if (has_axis_) return value->layout() && value->layout()->Uses(kMicrobatchAxisIndex);
  return value->producer() != nullptr && value->producer()->origin().part != StepPart::kUpdate;
}

bool Body::IsMerge(const Node& node) const {
  return has_axis_ && node.op().collective && Contains(node.operand(0)) && !Contains(node);
}

absl::Span<const Node* const> Body::MergesOf(const Value* term) const {
  const auto found = merges_of_.find(term);
  if (found == merges_of_.end()) return {};
  return found->second;
}

void Body::FindTerms(const Node& merge) {
  std::vector<const Value*> pending = {merge.operand(0)};
  while (!pending.empty()) {
    const Value* term = pending.back();
    pending.pop_back();
    const Node* sum = term->producer();
    const auto like_term = [&](const Value* x) {
      return x->type() == term->type() && x->layout() == term->layout();
    };
    if (sum != nullptr && sum->Is("add") && term->uses().size() == 1 &&
        sum->runs_before().empty() && std::ranges::all_of(sum->operands(), like_term)) {
      absorbed_adds_.insert(sum);
      pending.insert(pending.end(), sum->operands().begin(), sum->operands().end());
    } else {
      merges_of_[term].push_back(&merge);
    }
  }
}

}  // namespace weft::pipeline
