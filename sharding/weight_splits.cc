#include "sharding/weight_splits.h"

#include <algorithm>
#include <optional>
#include <tuple>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"

namespace weft::sharding {
namespace {

// A node runs forward, and costs twice as much again in backward.
constexpr double kPassesOfStep = 3;
// A weight comes with a gradient and two moments. Holding a byte is priced like sending it once a
// step, which is what ZeRO would pay to be rid of it.
constexpr double kCopiesOfWeight = 4;

struct SplitCandidate {
  ClassSplit split;
  bool local = false;
  double saved_s = 0;
  double transfer_s = 0;
  int products = 0;  // Of a split weight and an activation.
  int lookups = 0;   // In a split table.
  int gathers = 0;

  // It pays, or else it joins two products with no gather between them. Such a pair is the layer
  // that a user who asks for tensor parallelism means to split, however small.
  bool Wanted() const { return saved_s > transfer_s || (products >= 2 && gathers == 0); }
};

// The busiest rank's share of the work.
double ShareOf(const AxisClass* axes, int64_t pieces) {
  if (axes == nullptr) return 1;
  return static_cast<double>(CeilDiv(axes->shortest, pieces)) / static_cast<double>(axes->shortest);
}

double ShareOf(const ClassSplit& split) {
  return ShareOf(split.axes, split.cut.pieces) * ShareOf(split.inner, split.inner_cut.pieces);
}

// The class of the axis that follows one of `outer`, if no value has it without `outer`.
const AxisClass* ClassWithin(const AxisClasses& classes, const AxisClass& outer) {
  for (const auto& [value, axis] : outer.axes) {
    if (value->kind() != ValueKind::kParameter || axis + 1 == value->rank()) continue;
    const AxisClass* inner = classes.Of(*value, axis + 1);
    const auto is_within = [&](const ValueAxis& each) {
      return classes.AxisIn(outer, *each.value) >= 0;
    };
    if (inner != nullptr && std::ranges::all_of(inner->axes, is_within) && inner->StaysSplit())
      return inner;
  }
  return nullptr;
}

// The split that leaves the busiest rank the least work, and then has the most pieces.
std::optional<ClassSplit> BestSplitOf(const AxisClasses& classes, const AxisClass& axes,
                                      const Cut& whole_axis) {
  const int64_t ranks = whole_axis.pieces;
  const AxisClass* inner = axes.shortest % ranks == 0 ? nullptr : ClassWithin(classes, axes);
  std::optional<ClassSplit> best;
  for (int64_t pieces = ranks; pieces > 1; --pieces) {
    if (ranks % pieces != 0 || axes.divisor % pieces != 0) continue;
    const int64_t rest = ranks / pieces;
    ClassSplit split = {&classes, &axes, {whole_axis.axis, pieces, rest}};
    if (inner != nullptr && rest > 1 && inner->divisor % rest == 0)
      std::tie(split.inner, split.inner_cut) = std::tuple(inner, Cut{whole_axis.axis, rest, 1});
    if (!best || ShareOf(split) < ShareOf(*best)) best = split;
  }
  return best;
}

class SplitPricer {
 public:
  SplitPricer(const SplitSpace& space, const CostModel& costs)
      : ancestry_(space.ancestry),
        costs_(costs),
        replicas_(static_cast<double>(space.graph.mesh().size()) /
                  static_cast<double>(space.whole_axis.pieces)) {}

  void Price(SplitCandidate& candidate) {
    AddSavings(candidate);
    AddTransfers(candidate);
  }

 private:
  // The other axes of the mesh divide the batch.
  double ShareOfBatch(const Value& value) const {
    return ancestry_.FromBatch(value) ? 1 / replicas_ : 1;
  }

  double SecondsOf(const Node& node) {
    const auto [known, is_new] = seconds_.try_emplace(&node);
    if (is_new) known->second = costs_.Seconds(node) * ShareOfBatch(*node.result());
    return known->second;
  }

  void AddSavings(SplitCandidate& candidate) {
    const ClassSplit& split = candidate.split;
    double seconds = 0;
    for (const NodeLetter& letter : split.axes->letters) {
      const Node& node = *letter.node;
      seconds += kPassesOfStep * SecondsOf(node);
      const bool reads_weight = std::ranges::any_of(node.operands(), [&](const Value* x) {
        return ancestry_.IsWeight(*x) && split.Splits(*x);
      });
      if (!reads_weight) continue;
      if (node.op().index) {
        ++candidate.lookups;
      } else if (node.op().flops && ancestry_.FromBatch(*node.result())) {
        ++candidate.products;
      }
    }
    for (const auto& [value, axis] : split.axes->axes) {
      if (value->kind() != ValueKind::kParameter) continue;
      seconds +=
          kCopiesOfWeight * (costs_.SendSeconds(value->type().bytes()) - costs_.SendSeconds(0));
    }
    candidate.saved_s = seconds * (1 - ShareOf(split));
  }

  void AddTransfers(SplitCandidate& candidate) const {
    const ClassSplit& split = candidate.split;
    // In a ring, a gather sends the other ranks' pieces once, and an all-reduce twice.
    const auto send = [&](const Value& value, double times) {
      const double bytes = static_cast<double>(value.type().bytes()) * ShareOfBatch(value) *
                           (1 - 1 / static_cast<double>(split.cut.pieces));
      candidate.transfer_s += times * costs_.SendSeconds(static_cast<int64_t>(bytes));
    };
    const auto gather = [&](const Value& value) {
      send(value, 1);
      ++candidate.gathers;
    };
    absl::flat_hash_map<const Node*, const NodeLetter*> letters;
    absl::flat_hash_set<const Value*> entering;
    for (const NodeLetter& letter : split.axes->letters) {
      letters[letter.node] = &letter;
      for (int i = 0; i < letter.node->num_operands(); ++i) {
        // What enters whole gets its gradient back as a sum, or else in pieces.
        const Value& x = *letter.node->operand(i);
        if (split.Splits(x) || !ancestry_.HasGradient(x) || !entering.insert(&x).second) continue;
        letter.OperandAxis(i) < 0 ? send(x, 2) : gather(x);
      }
      for (const Value* y : letter.node->results()) {
        if (!split.Splits(*y)) letter.ResultAxis(y->index()) < 0 ? send(*y, 2) : gather(*y);
      }
    }
    for (const auto& [value, axis] : split.axes->axes) {
      const auto reads_whole = [&](const Use& use) {
        const auto found = letters.find(use.user);
        return use.user != nullptr &&
               (found == letters.end() || found->second->OperandAxis(use.index) != axis);
      };
      if (ancestry_.FromParameter(*value) && std::ranges::any_of(value->uses(), reads_whole))
        gather(*value);
      const Node* producer = value->producer();
      if (producer != nullptr && !letters.contains(producer) && ancestry_.HasGradient(*value))
        gather(*value);
    }
  }

  const Ancestry& ancestry_;
  const CostModel& costs_;
  double replicas_;
  absl::flat_hash_map<const Node*, double> seconds_;
};

// Best first.
std::vector<SplitCandidate> CandidatesOf(const SplitSpace& space, const CostModel& costs) {
  SplitPricer pricer(space, costs);
  std::vector<SplitCandidate> candidates;
  for (const AxisClasses* classes : {&space.classes, &space.local_classes}) {
    for (const AxisClass& axes : classes->all()) {
      bool has_weight = false;
      bool has_mark = false;
      for (const auto& [value, axis] : axes.axes) {
        has_weight |= value->kind() == ValueKind::kParameter;
        has_mark |= value->persistent() && value->layout();
      }
      if (!has_weight || has_mark || axes.repeats) continue;
      const std::optional<ClassSplit> split = BestSplitOf(*classes, axes, space.whole_axis);
      if (!split) continue;
      SplitCandidate candidate = {*split, classes == &space.local_classes};
      pricer.Price(candidate);
      // Without these, it would be the batch or the sequence that is split, and not the model.
      if (candidate.products + candidate.lookups > 0) candidates.push_back(candidate);
    }
  }
  std::ranges::stable_sort(candidates, {}, [](const SplitCandidate& each) {
    const double ratio = each.saved_s > 0 ? each.transfer_s / each.saved_s : 0;
    return std::tuple(!each.Wanted(), each.local, each.saved_s <= 0, ratio);
  });
  return candidates;
}

// Whether it splits a named weight, and each named weight that it splits along its named axis.
bool IsAskedFor(const ClassSplit& split, const TensorParallelOptions& options) {
  bool named = false;
  for (const auto& [value, axis] : split.axes->axes) {
    if (value->kind() != ValueKind::kParameter) continue;
    const auto found = options.splits.find(value->name());
    if (found == options.splits.end() || !found->second) continue;
    if (found->second != axis) return false;
    named = true;
  }
  return named;
}

// Splits that share no value or node.
class SplitSelection {
 public:
  void AddIfFree(const ClassSplit& split) {
    const AxisClass& axes = *split.axes;
    if (std::ranges::any_of(axes.axes, [&](auto& each) { return values_.contains(each.value); }) ||
        std::ranges::any_of(axes.letters, [&](auto& each) { return nodes_.contains(each.node); })) {
      return;
    }
    for (const ValueAxis& each : axes.axes) values_.insert(each.value);
    for (const NodeLetter& each : axes.letters) nodes_.insert(each.node);
    splits_.push_back(split);
  }

  bool SplitsMostWeights(const Graph& graph) const {
    double split_less_whole = 0;
    for (const Value* input : graph.inputs()) {
      if (input->kind() != ValueKind::kParameter) continue;
      const auto bytes = static_cast<double>(input->type().bytes());
      split_less_whole += values_.contains(input) ? bytes : -bytes;
    }
    return split_less_whole > 0;
  }

  const std::vector<ClassSplit>& splits() const { return splits_; }

 private:
  absl::flat_hash_set<const Value*> values_;
  absl::flat_hash_set<const Node*> nodes_;
  std::vector<ClassSplit> splits_;
};

}  // namespace

Ancestry::Ancestry(const Graph& graph)
    : from_batch_(graph.value_id_limit()), from_parameter_(graph.value_id_limit()) {
  graph.ForEachValue([&](const Value& value) {
    bool batch = value.kind() == ValueKind::kInput && !IsReservedName(value.name());
    bool parameter = value.kind() == ValueKind::kParameter;
    if (value.producer() != nullptr) {
      for (const Value* operand : value.producer()->operands()) {
        batch |= FromBatch(*operand);
        parameter |= FromParameter(*operand);
      }
    }
    from_batch_[value.id()] = batch;
    from_parameter_[value.id()] = parameter;
  });
}

SplitSpace::SplitSpace(const Graph& graph, int mesh_axis)
    : graph(graph),
      whole_axis(Cut::Along(graph.mesh(), mesh_axis)),
      ancestry(graph),
      classes(graph, whole_axis.pieces, [](const Value&) { return true; }),
      local_classes(graph, whole_axis.pieces,
                    [this](const Value& value) { return ancestry.IsWeight(value); }) {}

std::vector<ClassSplit> ChooseSplits(const SplitSpace& space, const TensorParallelOptions& options,
                                     const CostModel& costs) {
  const std::vector<SplitCandidate> candidates = CandidatesOf(space, costs);
  SplitSelection selection;
  const bool by_cost = options.splits.empty();
  for (const SplitCandidate& candidate : candidates) {
    if (by_cost ? candidate.Wanted() : IsAskedFor(candidate.split, options))
      selection.AddIfFree(candidate.split);
  }
  // The user asked for tensor parallelism, so split the model even if that does not pay.
  if (by_cost && !selection.SplitsMostWeights(space.graph)) {
    for (const SplitCandidate& candidate : candidates) selection.AddIfFree(candidate.split);
  }
  return selection.splits();
}

}  // namespace weft::sharding
