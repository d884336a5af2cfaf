#include "sharding/completion.h"

#include <algorithm>
#include <optional>
#include <ranges>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "autograd/base/status.h"
#include "sharding/apply_rule.h"
#include "sharding/provenance.h"
#include "sharding/reshard.h"
#include "sharding/rules/rule.h"

namespace weft {
namespace {

// Propagation alternates between forward and backward sweeps. Axes that it has not reached after
// this many stay replicated, and the partitioner reshards them.
constexpr int kMaxSweeps = 32;

bool MarkBatch(Graph& graph) {
  const std::optional<int> axis = graph.mesh().FindAxis(kDataAxis);
  if (!axis || graph.partitioned()) return false;
  std::vector<Value*> data(graph.inputs().begin(), graph.inputs().end());
  std::erase_if(data, [](const Value* x) {
    return x->persistent() || x->rank() == 0 || IsReservedName(x->name());
  });
  const int64_t batch = data.empty() ? 0 : std::ranges::max(data, {}, &Value::rank)->shape()[0];
  bool changed = false;
  for (Value* input : data) {
    Layout layout = input->layout().value_or(Layout::Unknown(graph.mesh(), input->rank()));
    if (input->shape()[0] != batch || layout.mesh != graph.mesh() || !layout.axes[0].unknown ||
        layout.Uses(*axis)) {
      continue;
    }
    layout.axes[0] = {.cuts = {Cut::Along(graph.mesh(), *axis)}};
    input->set_layout(std::move(layout));
    changed = true;
  }
  const auto is_split = [&](const Value* x) {
    return x->layout() && (x->layout()->mesh != graph.mesh() || x->layout()->Uses(*axis));
  };
  if (graph.mesh().axes()[*axis].size > 1 && std::ranges::none_of(data, is_split)) {
    graph.AddRemark({"data-parallel",
                     "No input is split over dp, so its ranks share no batch: the model has no "
                     "input with a first axis that is free to split."});
  }
  return changed;
}

// Of two meshes, a superset wins, then more axes over the same ranks, and otherwise the first.
void MergeMesh(std::optional<Mesh>& into, const std::optional<Mesh>& other) {
  if (!other || into == other) return;
  const bool wins =
      !into || (other->Contains(*into) &&
                (other->size() > into->size() || other->axes().size() > into->axes().size()));
  if (wins) into = other;
}

// A mesh for each value, by id. A marked value keeps its own. A node runs on the mesh of its marked
// result, or else of its operands, or else of its users, or else on the whole mesh.
std::vector<Mesh> CompleteMeshes(const Graph& graph) {
  std::vector<std::optional<Mesh>> meshes(graph.value_id_limit());
  graph.ForEachValue([&](const Value& value) {
    if (value.layout()) meshes[value.id()] = value.layout()->mesh;
  });
  const auto merged = [&](absl::Span<Value* const> values) {
    std::optional<Mesh> mesh;
    for (const Value* value : values) MergeMesh(mesh, meshes[value->id()]);
    return mesh;
  };
  const auto give = [&](absl::Span<Value* const> values, const std::optional<Mesh>& mesh) {
    for (const Value* value : values) {
      if (!meshes[value->id()]) meshes[value->id()] = mesh;
    }
  };
  const auto of_users = [&](absl::Span<Value* const> values) {
    std::optional<Mesh> mesh;
    for (const Value* value : values) {
      for (const Use& use : value->uses()) {
        if (use.user != nullptr) MergeMesh(mesh, meshes[use.user->result()->id()]);
      }
    }
    return mesh;
  };
  // State takes the mesh of the nodes that only read it, and its update then takes the same.
  absl::flat_hash_map<const Node*, std::vector<Value*>> updated_by;
  for (int i = 0; i < std::ssize(graph.outputs()); ++i) {
    if (Value* target = graph.output_role(i).updates)
      updated_by[graph.outputs()[i]->producer()].push_back(target);
  }
  for (const bool updates_too : {false, true}) {
    for (const Node& node : graph.nodes()) {
      give(node.results(), merged(node.results()));
      if (const auto targets = updated_by.find(&node); targets != updated_by.end()) {
        give(node.results(), merged(targets->second));
        if (!updates_too) continue;
      }
      give(node.results(), merged(node.operands()));
    }
    for (const Node& node : graph.nodes() | std::views::reverse)
      give(node.results(), of_users(node.results()));
    for (Value* const& input : graph.inputs()) {
      if (!IsReservedName(input->name())) give({&input, 1}, of_users({&input, 1}));
    }
  }

  std::vector<Mesh> completed;
  completed.reserve(meshes.size());
  for (const std::optional<Mesh>& mesh : meshes) completed.push_back(mesh.value_or(graph.mesh()));
  return completed;
}

// Drops the cuts that have only one piece, so that equivalent layouts compare equal.
Layout WithoutTrivialCuts(Layout layout) {
  const auto trivial = [](const Cut& cut) { return cut.pieces == 1; };
  for (AxisLayout& axis : layout.axes) std::erase_if(axis.cuts, trivial);
  std::erase_if(layout.partial, trivial);
  return layout;
}

class Completion {
 public:
  Completion(Graph& graph, sharding::Provenance* provenance)
      : graph_(graph),
        provenance_(provenance),
        nodes_(graph.NodeList()),
        facts_(graph.value_id_limit()) {
    const std::vector<Mesh> meshes = CompleteMeshes(graph);
    graph.ForEachValue([&](const Value& value) {
      Facts& facts = facts_[value.id()];
      facts.marked = value.layout().has_value();
      facts.layout = facts.marked ? WithoutTrivialCuts(*value.layout())
                                  : Layout::Unknown(meshes[value.id()], value.rank());
    });
    for (size_t i = 0; i < nodes_.size(); ++i) {
      rules_.push_back(RuleFor(*nodes_[i]));
      facts_[nodes_[i]->result()->id()].node_position = i;
      NoteDemands(*nodes_[i], rules_.back());
    }
    for (const Value* output : graph.outputs()) facts_[output->id()].needed_reduced = true;
  }

  void Run() {
    stale_.assign(nodes_.size(), true);
    for (int sweep = 0; sweep < kMaxSweeps; ++sweep) {
      const bool forwards = sweep % 2 == 0;
      for (size_t i = 0; i < nodes_.size(); ++i) {
        const size_t position = forwards ? i : nodes_.size() - 1 - i;
        if (stale_[position]) Propagate(position, /*to_operands=*/true);
      }
      ShareAcrossUpdates();
      if (std::find(stale_.begin(), stale_.end(), true) == stale_.end()) break;
    }
    for (Value* input : graph_.inputs()) Finalize(*input);
    for (size_t position = 0; position < nodes_.size(); ++position) {
      Propagate(position, /*to_operands=*/false);
      for (Value* result : nodes_[position]->results()) Finalize(*result);
    }
  }

 private:
  struct Facts {
    Layout layout;
    bool marked = false;
    // What some user requires. Another user's preference must not override it.
    bool needed_reduced = false;
    uint32_t axes_needed_whole = 0;
    size_t node_position = 0;  // Kept with a node's first result.
  };

  void NoteDemands(const Node& node, const Rule& rule) {
    std::vector<bool> linear(node.num_operands());
    std::vector<uint32_t> whole(node.num_operands(), ~0U);
    for (const Clause& clause : rule) {
      for (const std::vector<int>& set : clause.linear) {
        for (const int term : set) linear[clause.operands[term].index] = true;
      }
      for (const Term& term : clause.operands) {
        for (size_t axis = 0; axis < term.factors.size(); ++axis) {
          if (term.factors[axis] != kWholeAxis) whole[term.index] &= ~(1U << axis);
        }
      }
    }
    for (int i = 0; i < node.num_operands(); ++i) {
      facts_[node.operand(i)->id()].needed_reduced |= !linear[i];
      facts_[node.operand(i)->id()].axes_needed_whole |= whole[i];
    }
  }

  NodeLayouts Solve(size_t position) const {
    const Node& node = *nodes_[position];
    NodeLayouts known;
    int64_t all_operands = 0;
    for (const Value* operand : node.operands()) {
      known.operands.push_back(facts_[operand->id()].layout);
      all_operands += operand->type().bytes();
    }
    for (const Value* result : node.results()) known.results.push_back(facts_[result->id()].layout);
    const auto is_partial = [](const Layout& layout) { return !layout.partial.empty(); };
    const bool lone_partial =
        node.num_operands() > 1 && std::ranges::count_if(known.operands, is_partial) == 1;
    // A sum stays partial unless some user needs it reduced anyway, or the result is larger and so
    // would cost more to reduce. A concatenation is compared with all its operands together.
    const bool joins = node.Is("concat") || node.Is("stack");
    const auto keep_partial = [&](const Term& from, const Term& to, const Cut&) {
      const Value& operand = *node.operand(from.index);
      const Value& result = *node.result(to.index);
      // Making the other terms partial, only to reduce the result, would be work for nothing.
      if (lone_partial && facts_[result.id()].needed_reduced) return false;
      return !facts_[operand.id()].needed_reduced &&
             result.type().bytes() <= (joins ? all_operands : operand.type().bytes());
    };
    return ApplyRule(rules_[position], node, known, keep_partial);
  }

  void Propagate(size_t position, bool to_operands) {
    const Node& node = *nodes_[position];
    if (!node.Is("reshard")) {
      const NodeLayouts chosen = Solve(position);
      for (const Value* result : node.results())
        Refine(*result, chosen.results[result->index()], /*from_producer=*/true);
      for (int i = 0; to_operands && i < node.num_operands(); ++i)
        Refine(*node.operand(i), chosen.operands[i], /*from_producer=*/false);
      if (provenance_ != nullptr)
        provenance_->Through(node, rules_[position], [&](const Value& value) -> const Layout& {
          return facts_[value.id()].layout;
        });
    }
    stale_[position] = false;
  }

  // A parameter or state has the same layout before and after its update.
  void ShareAcrossUpdates() {
    for (int i = 0; i < std::ssize(graph_.outputs()); ++i) {
      const Value* target = graph_.output_role(i).updates;
      if (target == nullptr) continue;
      const Value& updated = *graph_.outputs()[i];
      Refine(updated, facts_[target->id()].layout, /*from_producer=*/false);
      Refine(*target, facts_[updated.id()].layout, /*from_producer=*/false);
      if (provenance_ != nullptr) provenance_->Across(*target, updated);
    }
  }

  // Fills unknown axes of `value` with the splits that a neighbour suggests.
  void Refine(const Value& value, const Layout& suggested, bool from_producer) {
    Facts& facts = facts_[value.id()];
    Layout& layout = facts.layout;
    if (layout.mesh != suggested.mesh) return;
    bool changed = false;
    if (from_producer && !facts.marked) {
      Cuts partial = suggested.partial;
      std::erase_if(partial,
                    [cuts = layout.AllCuts()](const Cut& cut) { return Overlaps(cuts, cut); });
      changed = partial != layout.partial;
      layout.partial = std::move(partial);
      layout.reduction = suggested.reduction;
    }
    for (size_t axis = 0; axis < layout.axes.size(); ++axis) {
      if (!layout.axes[axis].unknown ||
          (!from_producer && (facts.axes_needed_whole >> axis & 1) != 0))
        continue;
      for (const Cut& cut : suggested.axes[axis].cuts) {
        // An input is given once for all microbatches, so it is never split over them.
        if (value.producer() == nullptr && IsMicrobatchCut(layout.mesh, cut)) break;
        if (Overlaps(layout.AllCuts(), cut) || Overlaps(layout.partial, cut)) break;
        layout.axes[axis].cuts.push_back(cut);
        layout.axes[axis].unknown = false;
        changed = true;
      }
    }
    if (!changed) return;
    if (value.producer() != nullptr) MarkStale(*value.producer());
    for (const Use& use : value.uses()) {
      if (use.user != nullptr) MarkStale(*use.user);
    }
  }

  void MarkStale(const Node& node) { stale_[facts_[node.result()->id()].node_position] = true; }

  void Finalize(Value& value) {
    Layout& layout = facts_[value.id()].layout;
    for (AxisLayout& axis : layout.axes) axis.unknown = false;
    value.set_layout(layout);
  }

  Graph& graph_;
  sharding::Provenance* provenance_;  // Null unless notes are wanted.
  std::vector<Node*> nodes_;
  std::vector<Rule> rules_;
  std::vector<bool> stale_;
  std::vector<Facts> facts_;
};

absl::StatusOr<bool> Complete(Graph& graph, ShardingNotes* notes) {
  if (graph.partitioned()) return InvalidArgument("the graph is partitioned already");
  for (const Node& node : graph.nodes()) {
    if (!HasShardingRule(node.op()))
      return InvalidArgument(node.Describe(), " has no sharding rule: decompose it first");
  }
  absl::Status status;
  graph.ForEachValue([&](const Value& value) {
    if (!value.layout() || std::ranges::none_of(value.layout()->AllCuts(), &Cut::fixed)) return;
    status.Update(
        InvalidArgument(value.producer() == nullptr ? value.name() : value.producer()->Describe(),
                        ": mark ", value.layout()->ToString(), " leaves out part of the tensor"));
  });
  WEFT_RETURN_IF_ERROR(status);
  std::optional<sharding::Provenance> provenance;
  if (notes != nullptr) provenance.emplace(graph);
  Completion(graph, provenance ? &*provenance : nullptr).Run();
  if (provenance) provenance->Write(*notes);
  return true;
}

}  // namespace

Pass DataParallelPass() { return {"data-parallel", MarkBatch}; }

Pass CompletionPass(ShardingNotes* notes) {
  return {"complete", [notes](Graph& graph) { return Complete(graph, notes); }};
}

}  // namespace weft
