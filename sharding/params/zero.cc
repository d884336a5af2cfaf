#include "sharding/params/zero.h"

#include <algorithm>
#include <numeric>
#include <vector>

#include "autograd/analysis/roles.h"
#include "autograd/base/status.h"
#include "autograd/ir/builder.h"
#include "autograd/ops/ops.h"
#include "autograd/passes/regroup.h"
#include "sharding/completion.h"
#include "sharding/params/fetches.h"
#include "sharding/reshard.h"

namespace weft {
namespace {

// Cutting an earlier axis gives contiguous shards. A later axis is chosen only if its largest shard
// is smaller by more than this factor.
constexpr double kContiguityAllowance = 1.0625;

int64_t AxisSize(const Mesh& mesh, std::string_view name) {
  const std::optional<int> axis = mesh.FindAxis(name);
  return axis ? mesh.axes()[*axis].size : 1;
}

int64_t Replicas(const Mesh& mesh) {
  return AxisSize(mesh, kDataAxis) * AxisSize(mesh, kContextAxis);
}

// The layout that the model reads, cut further among the ranks that would otherwise hold copies.
Layout StoredLayout(const Value& parameter, int64_t group) {
  const Layout working = parameter.LayoutOrReplicated();
  const Mesh& mesh = working.mesh;
  const int64_t over_context = std::gcd(group, AxisSize(mesh, kContextAxis));
  const int64_t over_data = std::gcd(group / over_context, AxisSize(mesh, kDataAxis));
  Cuts cuts;
  for (const auto& [name, pieces] :
       {std::pair(kDataAxis, over_data), {kContextAxis, over_context}}) {
    if (pieces == 1) continue;
    // Experts are split over the inner part of the axis already, so only the rest has copies.
    const int axis = *mesh.FindAxis(name);
    int64_t used = 1;
    for (const Cut& cut : working.AllCuts()) {
      if (cut.axis == axis) used = std::max(used, cut.stride * cut.pieces);
    }
    if (pieces > used && pieces % used == 0) cuts.push_back({axis, pieces / used, used});
  }
  Layout best = working;
  const auto size = [&](const Layout& layout) {
    return static_cast<double>(NumElements(layout.LargestShard(parameter.shape())));
  };
  for (int axis = 0; axis < parameter.rank(); ++axis) {
    Layout layout = working;
    layout.axes[axis].cuts.insert(layout.axes[axis].cuts.end(), cuts.begin(), cuts.end());
    if (size(layout) * kContiguityAllowance < size(best)) best = std::move(layout);
  }
  return best;
}

bool InUpdate(const Use& use) {
  return use.user == nullptr || use.user->origin().part == StepPart::kUpdate;
}

class StateSharder {
 public:
  StateSharder(Graph& graph, const ZeroOptions& options)
      : graph_(graph),
        builder_(&graph),
        options_(options),
        stored_(graph.inputs().size()),
        has_narrow_copy_(graph.inputs().size()) {
    for (const Value* input : graph.inputs()) {
      if (input->kind() == ValueKind::kParameter)
        stored_[input->index()] = StoredLayout(*input, options.group);
      if (const Value* master = MasterOf(*input)) has_narrow_copy_[master->index()] = true;
    }
  }

  absl::Status Run() {
    const std::vector<Node*> nodes = graph_.NodeList();
    // Clears the layouts of the gradients' norm, so that completion makes it a sum over shards.
    for (const Node* node : nodes) {
      if (node->origin().part != StepPart::kUpdate || node->op().update_form) continue;
      for (Value* result : node->results()) result->set_layout(std::nullopt);
    }
    for (Value* input : graph_.inputs()) {
      if (IsOptimizerState(*input)) input->set_layout(StoredLayout(*input, options_.group));
    }
    for (Node* node : nodes) {
      if (const Value* parameter = GradientOwner(graph_, *node))
        ShardGradient(node->operand(0), *parameter);
      if (!node->op().update_form) continue;
      for (int i = 0; i < CountUpdated(*node); ++i) ShardUpdate(*node, i);
    }
    for (Value* input : graph_.inputs()) {
      if (input->kind() == ValueKind::kParameter && StaysSharded(*input)) ShardParameter(*input);
    }
    return builder_.status();
  }

 private:
  bool StaysSharded(const Value& parameter) const {
    return options_.level == 3 || has_narrow_copy_[parameter.index()];
  }

  void ShardUpdate(const Node& update, int position) {
    const Value& parameter = *UpdateOperand(update, 0, position);
    if (parameter.kind() != ValueKind::kParameter) return;
    const Layout& stored = stored_[parameter.index()];
    const int count = CountUpdated(update);
    for (int list = 2; list < update.op().update_form(update).lists; ++list)
      UpdateOperand(update, list, position)->set_layout(stored);
    for (int result = position; result < update.num_results(); result += count)
      update.result(result)->set_layout(stored);
    if (!StaysSharded(parameter))
      Redirect(update.result(position), parameter.LayoutOrReplicated(), InUpdate);
    if (update.HasAttribute("narrow_copies") && update.attr<bool>("narrow_copies"))
      Redirect(update.results().last(count)[position], parameter.LayoutOrReplicated(), InUpdate);
    ShardGradient(UpdateOperand(update, 1, position), parameter);
  }

  void ShardGradient(Value* gradient, const Value& parameter) {
    const Layout& stored = stored_[parameter.index()];
    const bool is_sharded = stored != parameter.LayoutOrReplicated();
    if (is_sharded && options_.level >= 2 && !options_.whole_accumulators)
      gradient = ReducedAtOnce(gradient, stored);
    Redirect(gradient, stored, InUpdate);
  }

  // Reduces over ranks and leaves the sum over microbatches for later. Terms from several stages
  // are reduced where they are made.
  Value* ReducedAtOnce(Value* gradient, const Layout& stored) {
    const Layout made = gradient->LayoutOrReplicated();
    Layout reduced = stored;
    std::ranges::copy_if(made.partial, std::back_inserter(reduced.partial),
                         [&](const Cut& cut) { return IsMicrobatchCut(made.mesh, cut); });
    if (reduced.partial.empty() || made.reduction != Reduction::kSum) return gradient;
    const auto all = [](const Use&) { return true; };
    Node* sum = gradient->producer();
    const auto is_term = [&](const Value* x) {
      return x->producer() != nullptr && x->uses().size() == 1 && x->type() == gradient->type() &&
             x->layout() == gradient->layout();
    };
    if (!sum->Is("add") || !std::ranges::all_of(sum->operands(), is_term) ||
        sum->operand(0)->producer()->origin().stage ==
            sum->operand(1)->producer()->origin().stage) {
      return Redirect(gradient, reduced, all);
    }
    for (int i = 0; i < 2; ++i) ReducedAtOnce(sum->operand(i), stored);
    gradient->set_layout(reduced);
    return gradient;
  }

  void ShardParameter(Value& parameter) {
    const Layout working = parameter.LayoutOrReplicated();
    const Layout& stored = stored_[parameter.index()];
    if (stored == working) return;
    parameter.set_layout(stored);
    const auto narrows = [&](const Use& use) {
      return sharding::IsConversion(*use.user) &&
             SizeOf(use.user->result()->dtype()) < SizeOf(parameter.dtype());
    };
    const auto needs_whole = [&](const Use& use) { return !InUpdate(use) && !narrows(use); };
    for (const Use& use : parameter.uses()) {
      if (InUpdate(use) || !narrows(use)) continue;
      Value* narrow = use.user->result();
      const Layout wanted = narrow->LayoutOrReplicated();
      narrow->set_layout(stored);
      Redirect(narrow, wanted, [](const Use&) { return true; });
    }
    if (std::ranges::any_of(parameter.uses(), needs_whole))
      Redirect(&parameter, working, needs_whole);
  }

  // Reshards `value` as soon as it is made, for the `chosen` uses.
  Value* Redirect(Value* value, const Layout& layout, absl::FunctionRef<bool(const Use&)> chosen) {
    const std::vector<Use> uses(value->uses().begin(), value->uses().end());
    builder_.InsertBefore(graph_.Next(value->producer()));
    builder_.origin() = value->producer() == nullptr ? Origin() : value->producer()->origin();
    Value* resharded = Reshard(builder_.Wrap(value), layout).value();
    for (const Use& use : uses) {
      if (chosen(use)) graph_.SetUse(use, resharded);
    }
    return resharded;
  }

  Graph& graph_;
  Builder builder_;
  ZeroOptions options_;
  // By input.
  std::vector<Layout> stored_;
  std::vector<bool> has_narrow_copy_;
};

absl::StatusOr<bool> ShardState(Graph& graph, const ZeroOptions& options) {
  if (options.level < 0 || options.level > 3)
    return InvalidArgument("zero must be 0, 1, 2 or 3, not ", options.level);
  const int64_t replicas = Replicas(graph.mesh());
  if (options.group < 0 || (options.group > 0 && replicas % options.group != 0))
    return InvalidArgument("zero_group is ", options.group,
                           ", which does not divide dp * cp = ", replicas);
  if (options.level == 0) return false;
  if (StateShards(graph.mesh(), options) == 1) {
    graph.AddRemark(
        {"shard-state", absl::StrCat("zero = ", options.level, " shards nothing, because ",
                                     replicas == 1 ? "dp * cp" : "zero_group", " is 1.")});
    return false;
  }
  if (graph.partitioned()) return InvalidArgument("the graph is partitioned already");
  WEFT_RETURN_IF_ERROR(StateSharder(graph, options).Run());
  return CompletionPass().run(graph);
}

}  // namespace

int64_t StateShards(const Mesh& mesh, const ZeroOptions& options) {
  if (options.level == 0) return 1;
  return options.group > 0 ? options.group : Replicas(mesh);
}

Pass ShardStatePass(const ZeroOptions& options) {
  return {
      "shard-state", [options](Graph& graph) { return ShardState(graph, options); }, {"complete"}};
}

}  // namespace weft
