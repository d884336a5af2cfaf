#include "pipeline/backward/groups.h"

#include <algorithm>
#include <numeric>
#include <ranges>

#include "absl/container/flat_hash_map.h"

namespace weft::pipeline {
namespace {

constexpr int kNoWeight = -1;

// Union-find over the weights' indices. The lowest index represents its set.
class WeightSets {
 public:
  explicit WeightSets(size_t weights) : parent_(weights) {
    std::iota(parent_.begin(), parent_.end(), 0);
  }

  int Find(int weight) {
    while (parent_[weight] != weight) weight = parent_[weight] = parent_[parent_[weight]];
    return weight;
  }

  // Returns a member of the merged set. Either argument may be kNoWeight.
  int Merge(int a, int b) {
    if (a == kNoWeight || b == kNoWeight) return std::max(a, b);
    a = Find(a);
    b = Find(b);
    return parent_[std::max(a, b)] = std::min(a, b);
  }

 private:
  std::vector<int> parent_;
};

void MergeAtBoundaries(const JointGraph& joint, WeightSets& sets) {
  std::vector<int> weight_behind(joint.graph->value_id_limit(), kNoWeight);
  for (int i = 0; i < std::ssize(joint.weight_gradients); ++i)
    weight_behind[joint.weight_gradients[i].parameter->id()] = i;
  const auto dependence = [&](const Value* value) { return joint.dependence[value->id()]; };
  for (const Node& node : joint.graph->nodes()) {
    if (std::ranges::max(node.results() | std::views::transform(dependence)) ==
        Dependence::kNothing)
      continue;
    int met = kNoWeight;
    for (const Value* operand : node.operands())
      met = sets.Merge(met, weight_behind[operand->id()]);
    for (const Value* result : node.results()) {
      if (dependence(result) == Dependence::kWeights) weight_behind[result->id()] = met;
    }
  }
}

// Maps each node of W to a weight whose gradient needs it, and merges weights that need the same
// node. MergeAtBoundaries misses those where an op passes no gradient to an operand.
absl::flat_hash_map<const Node*, int> ClaimNodes(const JointGraph& joint, WeightSets& sets) {
  absl::flat_hash_map<const Node*, int> owners;
  const auto claim = [&](const Value* value, int weight) {
    const Node* node = value->producer();
    if (node == nullptr || node->origin().part != StepPart::kWeights) return;
    sets.Merge(owners.try_emplace(node, weight).first->second, weight);
  };
  for (int i = 0; i < std::ssize(joint.weight_gradients); ++i)
    claim(joint.weight_gradients[i].total, i);
  for (const Node& node : joint.graph->nodes() | std::views::reverse) {
    if (!owners.contains(&node)) continue;
    const int weight = owners.at(&node);
    for (const Value* operand : node.operands()) claim(operand, weight);
  }
  return owners;
}

}  // namespace

std::vector<WeightGroup> GroupWeights(const JointGraph& joint) {
  WeightSets sets(joint.weight_gradients.size());
  MergeAtBoundaries(joint, sets);
  const absl::flat_hash_map<const Node*, int> owners = ClaimNodes(joint, sets);

  std::vector<WeightGroup> groups(joint.weight_gradients.size());
  for (int i = 0; i < std::ssize(groups); ++i)
    groups[sets.Find(i)].parameters.push_back(joint.weight_gradients[i].parameter);
  for (const Node& node : joint.graph->nodes()) {
    if (owners.contains(&node)) groups[sets.Find(owners.at(&node))].nodes.push_back(&node);
  }
  std::erase_if(groups, [](const WeightGroup& group) { return group.parameters.empty(); });
  return groups;
}

}  // namespace weft::pipeline
