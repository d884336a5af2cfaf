#include "pipeline/backward/split.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "autograd/base/status.h"
#include "autograd/ir/verifier.h"
#include "pipeline/backward/groups.h"
#include "pipeline/backward/joint_graph.h"

namespace weft {
namespace {

using Nodes = std::vector<const Node*>;
using Values = std::vector<const Value*>;

// The nodes of the given parts that `roots` need, in order.
Nodes NodesFor(const Graph& graph, const Values& roots, std::initializer_list<StepPart> parts) {
  absl::flat_hash_set<const Node*> needed;
  for (const Value* root : roots) needed.insert(root->producer());
  Nodes nodes;
  for (const Node& node : graph.nodes() | std::views::reverse) {
    if (!needed.contains(&node) || std::ranges::count(parts, node.origin().part) == 0) continue;
    nodes.push_back(&node);
    for (const Value* operand : node.operands()) needed.insert(operand->producer());
  }
  std::ranges::reverse(nodes);
  return nodes;
}

// The values that `nodes` read or `roots` list, other than those that `nodes` produce. No repeats.
Values Reads(const Nodes& nodes, const Values& roots = {}) {
  const absl::flat_hash_set<const Node*> inside(nodes.begin(), nodes.end());
  Values reads = roots;
  for (const Node* node : nodes)
    reads.insert(reads.end(), node->operands().begin(), node->operands().end());
  std::erase_if(reads, [&](const Value* value) { return inside.contains(value->producer()); });
  std::ranges::sort(reads, {}, &Value::id);
  reads.erase(std::unique(reads.begin(), reads.end()), reads.end());
  return reads;
}

Values Concatenate(Values first, const Values& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

// Builds F, I, W or B by copying values and nodes out of the joint graph.
class SubgraphBuilder {
 public:
  explicit SubgraphBuilder(const Graph& joint) : graph_(std::make_unique<Graph>(joint.mesh())) {}

  void AddInput(const Value* value, ValueKind kind, std::string name) {
    Value* copy = copies_[value] = *graph_->AddInput(kind, std::move(name), value->type());
    copy->set_layout(value->layout());
    copy->set_offloaded(value->offloaded());
  }

  void AddNodes(const Nodes& nodes) {
    for (const Node* node : nodes) {
      std::vector<Value*> operands;
      operands.reserve(node->num_operands());
      for (const Value* operand : node->operands()) operands.push_back(copies_.at(operand));
      Node* copy = graph_->AddCopy(*node, operands);
      for (const Value* result : node->results()) copies_[result] = copy->result(result->index());
      // Only the stage's own nodes have control edges, and all of those are in F.
      for (const Node* first : node->runs_after())
        graph_->AddControlEdge(copies_.at(first->result())->producer(), copy);
    }
  }

  void AddOutput(const Value* value, std::string name, const Value* updates = nullptr) {
    graph_->AddOutput(copies_.at(value),
                      {std::move(name), updates == nullptr ? nullptr : copies_.at(updates)});
  }

  std::unique_ptr<Graph> Finish() && { return std::move(graph_); }

 private:
  std::unique_ptr<Graph> graph_;
  absl::flat_hash_map<const Value*, Value*> copies_;
};

class GraphSplitter {
 public:
  explicit GraphSplitter(const pipeline::JointGraph& joint) : joint_(joint), graph_(*joint.graph) {
    for (int i = 0; i < std::ssize(graph_.outputs()); ++i)
      updated_.insert(graph_.output_role(i).updates);
  }

  SplitStage Cut(Signature signature) {
    Values input_gradients, totals;
    input_gradients.reserve(joint_.input_gradients.size());
    totals.reserve(joint_.weight_gradients.size());
    for (const pipeline::InputGradient& each : joint_.input_gradients)
      input_gradients.push_back(each.gradient);
    for (const pipeline::WeightGradient& each : joint_.weight_gradients)
      totals.push_back(each.total);

    const Nodes w_nodes = NodesFor(graph_, totals, {StepPart::kWeights});
    const Values w_reads = Reads(w_nodes);
    const Values deferred = From(Source::kBackward, w_reads);
    const Nodes i_nodes = NodesFor(graph_, input_gradients, {StepPart::kBackward});
    const Values i_reads = Reads(i_nodes, Concatenate(input_gradients, deferred));
    const Nodes b_nodes = NodesFor(graph_, Concatenate(input_gradients, totals),
                                   {StepPart::kBackward, StepPart::kWeights});
    const Values b_reads = Reads(b_nodes, input_gradients);

    SubgraphBuilder i = Backward(i_reads, i_nodes);
    SubgraphBuilder w = Backward(w_reads, w_nodes);
    SubgraphBuilder b = Backward(b_reads, b_nodes);
    for (const auto& [input, gradient] : joint_.input_gradients) {
      for (SubgraphBuilder* subgraph : {&i, &b})
        subgraph->AddOutput(gradient, InputGradientName(input->name()));
    }
    for (const Value* value : deferred) i.AddOutput(value, NameOf(value));
    for (const pipeline::WeightGradient& each : joint_.weight_gradients) {
      for (SubgraphBuilder* subgraph : {&w, &b})
        subgraph->AddOutput(each.total, "", each.accumulator);
    }

    SplitStage split = {.forward = Forward(From(Source::kForward, b_reads)),
                        .backward_input = std::move(i).Finish(),
                        .backward_weight = std::move(w).Finish(),
                        .backward = std::move(b).Finish(),
                        .forward_to_input = Ports(From(Source::kForward, i_reads)),
                        .forward_to_weight = Ports(From(Source::kForward, w_reads)),
                        .input_to_weight = Ports(deferred),
                        .groups = Groups(),
                        .signature = std::move(signature)};
    for (Node& node : split.backward->nodes()) node.origin().part = StepPart::kBackward;
    return split;
  }

 private:
  // Where backward gets a value from: the stage's parameters and state, F, or backward itself.
  // Incoming gradients count as backward's, since I receives them.
  enum class Source { kPersistent, kForward, kBackward };

  Source SourceOf(const Value* value) const {
    if (const Node* producer = value->producer())
      return producer->origin().part == StepPart::kForward ? Source::kForward : Source::kBackward;
    if (value->persistent() && !updated_.contains(value)) return Source::kPersistent;
    return value->index() < joint_.num_stage_inputs ? Source::kForward : Source::kBackward;
  }

  Values From(Source source, Values values) const {
    std::erase_if(values, [&](const Value* value) { return SourceOf(value) != source; });
    return values;
  }

  // The name under which a value is passed between the graphs.
  std::string NameOf(const Value* value) {
    const bool given = value->kind() == ValueKind::kInput && IsReservedName(value->name());
    if (given || SourceOf(value) == Source::kPersistent) return value->name();
    std::string& name = names_[value];
    if (name.empty()) {
      const std::string hint = absl::StrCat(
          "weft.saved.", value->name().empty() ? value->producer()->op().name : value->name());
      for (name = hint; !taken_.insert(name).second;) name = absl::StrCat(hint, ".", ++repeats_);
    }
    return name;
  }

  std::vector<Port> Ports(const Values& values) {
    std::vector<Port> ports;
    ports.reserve(values.size());
    for (const Value* value : values) ports.push_back({NameOf(value), value->type()});
    return ports;
  }

  std::unique_ptr<Graph> Forward(const Values& saved) {
    SubgraphBuilder subgraph(graph_);
    for (const Value* input : graph_.inputs().first(joint_.num_stage_inputs))
      subgraph.AddInput(input, input->kind(), input->name());
    Nodes nodes;
    for (const Node& node : graph_.nodes()) {
      if (node.origin().part == StepPart::kForward) nodes.push_back(&node);
    }
    subgraph.AddNodes(nodes);
    for (int i = 0; i < std::ssize(graph_.outputs()); ++i) {
      const OutputRole& role = graph_.output_role(i);
      subgraph.AddOutput(graph_.outputs()[i], role.name, role.updates);
    }
    for (const Value* value : saved) subgraph.AddOutput(value, NameOf(value));
    return std::move(subgraph).Finish();
  }

  SubgraphBuilder Backward(const Values& reads, const Nodes& nodes) {
    SubgraphBuilder subgraph(graph_);
    for (const Value* value : reads) {
      subgraph.AddInput(value,
                        SourceOf(value) == Source::kPersistent ? value->kind() : ValueKind::kInput,
                        NameOf(value));
    }
    subgraph.AddNodes(nodes);
    return subgraph;
  }

  std::vector<ParameterGroup> Groups() {
    std::vector<ParameterGroup> groups;
    for (const pipeline::WeightGroup& found : pipeline::GroupWeights(joint_)) {
      ParameterGroup& group = groups.emplace_back();
      for (const Value* parameter : found.parameters) group.parameters.push_back(parameter->name());
      const Values reads = Reads(found.nodes);
      group.from_forward = Ports(From(Source::kForward, reads));
      group.from_input = Ports(From(Source::kBackward, reads));
    }
    return groups;
  }

  const pipeline::JointGraph& joint_;
  const Graph& graph_;
  absl::flat_hash_set<const Value*> updated_;
  absl::flat_hash_map<const Value*, std::string> names_;
  absl::flat_hash_set<std::string> taken_;
  int repeats_ = 0;
};

}  // namespace

absl::StatusOr<SplitStage> SplitBackward(const Graph& stage, const StageSpec& spec) {
  WEFT_RETURN_IF_ERROR(Verify(stage));
  if (stage.partitioned()) return InvalidArgument("split a stage before it is partitioned");
  WEFT_ASSIGN_OR_RETURN(Signature signature, ResolveSignature(stage, spec));
  WEFT_ASSIGN_OR_RETURN(const pipeline::JointGraph joint,
                        pipeline::DifferentiateStage(stage, signature, spec.frozen));
  SplitStage split = GraphSplitter(joint).Cut(std::move(signature));
  // This catches a stage that itself uses one of the reserved names.
  for (const Graph* graph : {split.forward.get(), split.backward.get()})
    WEFT_RETURN_IF_ERROR(Verify(*graph));

  const Graph& backward = *split.backward;
  std::erase_if(split.signature.seeds, [&](const auto& seed) {
    return std::holds_alternative<Ones>(seed.second)
               ? joint.dependence[joint.graph->FindOutput(seed.first)->id()] ==
                     pipeline::Dependence::kNothing
               : backward.FindInput(OutputGradientName(seed.first)) == nullptr;
  });
  split.input_gradients = split.signature.inputs.Transform([&](const Port& input) {
    const bool exists = backward.FindOutput(InputGradientName(input.name)) != nullptr;
    return exists ? Nest<Seed>(input.type) : Nest<Seed>();
  });
  return split;
}

}  // namespace weft
