#include "sharding/tensor_parallel.h"

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "autograd/base/status.h"
#include "autograd/ir/builder.h"
#include "autograd/passes/cleanup.h"
#include "autograd/passes/decompose.h"
#include "autograd/passes/remesh.h"
#include "sharding/completion.h"
#include "sharding/weight_splits.h"

namespace weft {
namespace {

using sharding::AxisClass;
using sharding::ClassSplit;
using sharding::NodeLetter;
using sharding::SplitSpace;

bool SomeMarkUses(const Graph& graph, int mesh_axis) {
  bool found = false;
  graph.ForEachValue(
      [&](const Value& value) { found |= value.layout() && value.layout()->Uses(mesh_axis); });
  for (const Node& node : graph.nodes()) {
    for (const auto& region : node.regions()) found |= SomeMarkUses(*region, mesh_axis);
  }
  return found;
}

// The mesh axis of that name, if it has several ranks and the user has left it to Weft.
std::optional<int> UnmarkedAxis(const Graph& graph, std::string_view name) {
  const std::optional<int> axis = graph.mesh().FindAxis(name);
  if (!axis || graph.mesh().axes()[*axis].size == 1 || graph.partitioned() ||
      autograd::UsesSubMesh(graph) || SomeMarkUses(graph, *axis)) {
    return std::nullopt;
  }
  return axis;
}

// An `identity` or a `reshard` that carries a layout.
struct MarkNode {
  std::string_view op;
  Layout layout;
};

// Makes `uses`, which all read one value, read it through a chain of marks. Marking a value where
// it is made lets a stage end before the marks or after them.
void InsertMarks(Graph& graph, const std::vector<Use>& uses, const std::vector<MarkNode>& marks) {
  if (uses.empty()) return;
  const auto [user, index] = uses[0];
  Value* value = user != nullptr ? user->operand(index) : graph.outputs()[index];
  Node* producer = value->producer();
  Builder builder(&graph);
  builder.InsertBefore(producer != nullptr ? graph.Next(producer) : user);
  builder.origin() = (producer != nullptr ? producer : user)->origin();
  for (const auto& [op, layout] : marks) {
    value = builder.Op(op, {builder.Wrap(value)}).value();
    value->set_layout(layout);
  }
  for (const Use& use : uses) graph.SetUse(use, value);
}

// Marks the weights of the chosen splits, and the activations that enter and leave each. Without
// the second kind, completion would carry partial sums on through every linear op.
class SplitMarker {
 public:
  SplitMarker(Graph& graph, const SplitSpace& space, const TensorParallelOptions& options)
      : graph_(graph), space_(space), options_(options) {
    if (options.sequence_parallel) FindSequence();
  }

  void Mark(const std::vector<ClassSplit>& splits) {
    absl::flat_hash_map<const Node*, std::pair<const ClassSplit*, const NodeLetter*>> split_nodes;
    for (const ClassSplit& split : splits) {
      for (const NodeLetter& letter : split.axes->letters)
        split_nodes[letter.node] = {&split, &letter};
    }
    for (const Node& node : graph_.nodes()) {
      if (const auto found = split_nodes.find(&node); found != split_nodes.end())
        NoteBorders(*found->second.first, *found->second.second);
    }
    MarkWeights(splits);
    for (const auto& [value, marks] : exits_)
      InsertMarks(graph_, {value->uses().begin(), value->uses().end()}, marks);
    for (const auto& [id, entry] : entries_) InsertMarks(graph_, entry.uses, EntryMarks(entry));
  }

 private:
  // A value that split nodes read whole. All of them share one mark, and so one all-reduce.
  struct Entry {
    const Value* value;
    Layout layout;
    std::vector<Use> uses;
  };

  void MarkWeights(const std::vector<ClassSplit>& splits) {
    std::vector<Value*> weights;
    for (Value* input : graph_.inputs()) {
      if (input->kind() != ValueKind::kParameter || input->layout()) continue;
      input->set_layout(input->LayoutOrReplicated());
      weights.push_back(input);
    }
    const auto cut_along = [&](Value& weight, int axis, const Cut& cut) {
      const auto named = options_.splits.find(weight.name());
      if (named != options_.splits.end() && !named->second) return;
      Layout layout = *weight.layout();
      layout.axes[axis].cuts = {cut};
      weight.set_layout(std::move(layout));
    };
    const auto cut_weights = [&](const AxisClass& axes, const Cut& cut) {
      for (const auto& [value, axis] : axes.axes) {
        if (value->kind() == ValueKind::kParameter) cut_along(*value, axis, cut);
      }
    };
    for (const ClassSplit& split : splits) {
      cut_weights(*split.axes, split.cut);
      if (split.inner != nullptr) cut_weights(*split.inner, split.inner_cut);
    }
    // A named weight that no node can use in pieces is only stored so, and gathered to be read.
    for (Value* weight : weights) {
      const auto named = options_.splits.find(weight->name());
      if (named == options_.splits.end() || !named->second || !weight->layout()->IsReplicated()) {
        continue;
      }
      for (const Use& use : std::vector(weight->uses().begin(), weight->uses().end())) {
        if (use.user != nullptr) InsertMarks(graph_, {use}, {{"reshard", *weight->layout()}});
      }
      cut_along(*weight, *named->second, space_.whole_axis);
    }
  }

  void NoteBorders(const ClassSplit& split, const NodeLetter& letter) {
    Node& node = *letter.node;
    for (int i = 0; i < node.num_operands(); ++i) {
      const Value& x = *node.operand(i);
      const int axis = letter.OperandAxis(i);
      if (split.Splits(x) || !space_.ancestry.FromBatch(x) || x.rank() == 0) continue;
      if (axis < 0 && !space_.ancestry.HasGradient(x)) continue;
      Entry& entry = entries_.try_emplace(x.id(), Entry{&x, Unknown(x)}).first->second;
      if (axis >= 0) entry.layout.axes[axis] = {};
      entry.uses.push_back({&node, i});
    }
    for (Value* y : node.results()) {
      if (!split.Splits(*y) && y->rank() > 0) exits_.emplace_back(y, ExitMarks(split, letter, *y));
    }
  }

  std::vector<MarkNode> EntryMarks(const Entry& entry) const {
    const std::optional<Layout> scattered = SequenceParallel(*entry.value);
    if (!scattered || entry.layout != Unknown(*entry.value)) return {{"identity", entry.layout}};
    // The first mark makes backward reduce-scatter. The second has no gradient, and only gathers.
    return {{"identity", *scattered}, {"reshard", Known(*entry.value)}};
  }

  std::vector<MarkNode> ExitMarks(const ClassSplit& split, const NodeLetter& letter,
                                  const Value& y) const {
    if (const int axis = letter.ResultAxis(y.index()); axis >= 0) {
      Layout made = Unknown(y);
      Layout gathered = made;
      made.axes[axis] = {{split.cut}};
      gathered.axes[axis] = {};
      return {{"identity", made}, {"identity", gathered}};
    }
    const std::optional<Layout> scattered = SequenceParallel(y);
    if (!scattered) return {{"identity", Unknown(y)}};
    Layout partial = Known(y);
    partial.partial = {split.cut};
    if (split.inner != nullptr) partial.partial.push_back(split.inner_cut);
    partial.reduction =
        std::ranges::find(letter.clause->results, y.index(), &Term::index)->reduction;
    return {{"identity", partial}, {"identity", *scattered}};
  }

  // Sequence parallelism needs marks that nothing spreads through, so they must repeat how the
  // other mesh axes split the batch and the sequence.
  void FindSequence() {
    graph_.ForEachValue([&](const Value& value) {
      for (int axis = 0; value.layout() && axis < value.rank(); ++axis) {
        const Cuts& cuts = value.layout()->axes[axis].cuts;
        const AxisClass* axes = space_.classes.Of(value, axis);
        if (axes == nullptr || cuts.empty()) continue;
        marked_.try_emplace(axes, cuts);
        if (axis == 0 && value.kind() == ValueKind::kInput) batch_.insert(axes);
      }
    });
    for (const Node& node : graph_.nodes()) {
      if (!node.op().causal_axis) continue;
      if (const AxisClass* axes = space_.classes.Of(*node.operand(0), *node.op().causal_axis))
        sequence_.insert(axes);
    }
  }

  Layout Unknown(const Value& value) const { return Layout::Unknown(graph_.mesh(), value.rank()); }

  // The value's layout under the marks that the graph came with.
  Layout Known(const Value& value) const {
    Layout layout = Layout::Replicated(graph_.mesh(), value.rank());
    for (int axis = 0; axis < value.rank(); ++axis) {
      const auto found = marked_.find(space_.classes.Of(value, axis));
      if (found == marked_.end()) continue;
      for (const Cut& cut : found->second) {
        if (!Overlaps(layout.AllCuts(), cut)) layout.axes[axis].cuts.push_back(cut);
      }
    }
    return layout;
  }

  // The same with its sequence split over tp too. Nothing unless it has a batch, a sequence,
  // and more than one number for each position.
  std::optional<Layout> SequenceParallel(const Value& value) const {
    bool has_batch = batch_.empty();
    std::optional<int> sequence;
    for (int axis = value.rank() - 1; axis >= 0; --axis) {
      has_batch |= batch_.contains(space_.classes.Of(value, axis));
      if (sequence_.contains(space_.classes.Of(value, axis))) sequence = axis;
    }
    if (!has_batch || !sequence || *sequence == value.rank() - 1) return std::nullopt;
    Layout layout = Known(value);
    layout.axes[*sequence].cuts.push_back(space_.whole_axis);
    return layout;
  }

  Graph& graph_;
  const SplitSpace& space_;
  const TensorParallelOptions& options_;
  std::map<int64_t, Entry>
      entries_;  // By value id, so that the order is the same in every process.
  std::vector<std::pair<Value*, std::vector<MarkNode>>> exits_;
  absl::flat_hash_map<const AxisClass*, Cuts> marked_;
  absl::flat_hash_set<const AxisClass*> batch_;
  absl::flat_hash_set<const AxisClass*> sequence_;
};

absl::Status CheckNamedSplits(const Graph& graph, const TensorParallelOptions& options) {
  for (const auto& [name, axis] : options.splits) {
    const Value* weight = graph.FindInput(name);
    if (weight == nullptr || weight->kind() != ValueKind::kParameter)
      return InvalidArgument("there is no parameter named ", name, " to split");
    if (axis && (*axis < 0 || *axis >= weight->rank()))
      return InvalidArgument(name, " is ", weight->type().ToString(), ", and has no axis ", *axis);
  }
  return absl::OkStatus();
}

absl::StatusOr<bool> MarkTensorParallel(Graph& graph, const TensorParallelOptions& options,
                                        const CostModel& costs) {
  WEFT_RETURN_IF_ERROR(CheckNamedSplits(graph, options));
  const std::optional<int> axis = UnmarkedAxis(graph, kTensorAxis);
  if (!axis) return false;
  // An op with a gradient of its own must stay whole until it has been differentiated.
  const auto stays = [](const Node& node) {
    return HasShardingRule(node.op()) || node.op().gradient || !node.op().decompose;
  };
  std::vector<Pass> preparation = {DecomposePass(stays), DeadCodePass()};
  if (options.sequence_parallel) preparation.push_back(DataParallelPass());
  WEFT_RETURN_IF_ERROR(RunPasses(preparation, graph).status());

  const SplitSpace space(graph, *axis);
  const std::vector<ClassSplit> splits = sharding::ChooseSplits(space, options, costs);
  if (splits.empty() && options.splits.empty()) {
    graph.AddRemark({"tensor-parallel",
                     "No weight is split over tp, so its ranks all do the same work: no product or "
                     "lookup reads a weight that is free to split."});
    return true;
  }
  if (options.sequence_parallel && !HasSequence(graph))
    graph.AddRemark({"tensor-parallel", "No sequence is split: the model has no attention."});
  SplitMarker(graph, space, options).Mark(splits);
  return true;
}

bool MarkContextParallel(Graph& graph) {
  const std::optional<int> axis = UnmarkedAxis(graph, kContextAxis);
  if (!axis) return false;
  if (!HasSequence(graph)) {
    graph.AddRemark({"context-parallel", "No sequence is split: the model has no attention."});
    return false;
  }
  for (Node* node : graph.NodeList()) {
    if (!node->op().causal_axis) continue;
    Layout layout = Layout::Unknown(graph.mesh(), node->operand(0)->rank());
    layout.axes[*node->op().causal_axis] = {{Cut::Along(graph.mesh(), *axis)}};
    InsertMarks(graph, {{node, 0}}, {{"identity", layout}});
  }
  return true;
}

}  // namespace

Pass TensorParallelPass(TensorParallelOptions options, const CostModel& costs) {
  return {"tensor-parallel", [options = std::move(options), &costs](Graph& graph) {
            return MarkTensorParallel(graph, options, costs);
          }};
}

Pass ContextParallelPass() { return {"context-parallel", MarkContextParallel}; }

bool HasSequence(const Graph& graph) {
  return std::ranges::any_of(graph.nodes(),
                             [](const Node& node) { return node.op().causal_axis.has_value(); });
}

}  // namespace weft
