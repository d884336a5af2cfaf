#include <algorithm>
#include <optional>
#include <ranges>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "autograd/base/status.h"
#include "autograd/ir/builder.h"
#include "autograd/ir/collectives.h"
#include "autograd/ops/ops.h"
#include "pipeline/microbatches.h"

namespace weft {
namespace {

constexpr int kAxis = 0;  // The microbatch axis is always the mesh's first.

constexpr int64_t kMaxUnrolledNodes = 2'000'000;

bool PerMicrobatch(const Value* value) { return value->layout() && value->layout()->Uses(kAxis); }

// A collective over microbatches, which needs them all to have run.
bool IsMerge(const Node& node) {
  return node.op().collective && PerMicrobatch(node.operand(0)) && !PerMicrobatch(node.result());
}

std::string_view CombiningOp(Reduction reduction) {
  if (reduction == Reduction::kSum) return "add";
  if (reduction == Reduction::kLogSumExp) return "log_add_exp";
  return reduction == Reduction::kMax ? "maximum" : "minimum";
}

// Appends the unrolled program to the graph, then erases the old one.
class Unroller {
 public:
  explicit Unroller(Graph& graph)
      : graph_(graph),
        builder_(&graph),
        nodes_(graph.NodeList()),
        count_(static_cast<int>(graph.mesh().axes()[kAxis].size)),
        mesh_({graph.mesh().axes().begin() + 1, graph.mesh().axes().end()}),
        twins_(graph.value_id_limit()) {}

  absl::Status Run() {
    for (Value* input : graph_.inputs()) twins_[input->id()] = {input};
    for (const Node* node : nodes_) {
      if (IsMerge(*node) && Reduces(*node)) FindAddends(node->operand(0), node);
    }
    for (const std::vector<const Node*>& phase : Phases()) {
      std::vector<const Node*> body;
      for (const Node* node : phase) {
        if (PerMicrobatch(node->result())) {
          body.push_back(node);
        } else {
          EmitOnce(*node);
        }
      }
      for (int microbatch = 0; microbatch < count_; ++microbatch) {
        for (const Node* node : body) EmitFor(*node, microbatch);
      }
    }
    for (int i = 0; i < std::ssize(graph_.outputs()); ++i)
      graph_.SetUse({nullptr, i}, Twin(graph_.outputs()[i], 0));
    for (Node* node : nodes_ | std::views::reverse) graph_.Erase(node);
    for (Value* input : graph_.inputs()) input->set_layout(LayoutFor(*input, 0));
    graph_.set_mesh(mesh_);
    return builder_.status();
  }

 private:
  // Merges divide the step into phases, and each node goes into the last one that it can. So the
  // count of scored tokens comes first, alone, and forward stays beside its backward.
  std::vector<std::vector<const Node*>> Phases() const {
    absl::flat_hash_map<const Node*, size_t> merges_after;
    std::vector<std::vector<const Node*>> phases;
    for (const Node* node : nodes_ | std::views::reverse) {
      const size_t phase = merges_after[node];
      const auto precede = [&](const Node* earlier, bool merge_between) {
        if (earlier == nullptr) return;
        size_t& merges = merges_after[earlier];
        merges = std::max(merges, phase + (merge_between ? 1 : 0));
      };
      for (const Value* operand : node->operands()) precede(operand->producer(), IsMerge(*node));
      for (const Node* first : node->runs_after()) {
        precede(first, PerMicrobatch(first->result()) && !PerMicrobatch(node->result()));
      }
      phases.resize(std::max(phases.size(), phase + 1));
      phases[phase].push_back(node);
    }
    std::ranges::reverse(phases);
    for (std::vector<const Node*>& phase : phases) std::ranges::reverse(phase);
    return phases;
  }

  // The terms of a sum join the running total one by one, so that none needs a buffer of its own.
  void FindAddends(const Value* value, const Node* merge) {
    std::vector<const Value*> pending = {value};
    while (!pending.empty()) {
      const Value* term = pending.back();
      pending.pop_back();
      const Node* sum = term->producer();
      const auto like_term = [&](const Value* x) {
        return x->type() == term->type() && x->layout() == term->layout();
      };
      if (sum->Is("add") && term->uses().size() == 1 && sum->runs_before().empty() &&
          std::ranges::all_of(sum->operands(), like_term)) {
        dissolved_.insert(sum);
        pending.insert(pending.end(), sum->operands().begin(), sum->operands().end());
      } else {
        merges_of_[term].push_back(merge);
      }
    }
  }

  void EmitOnce(const Node& node) {
    if (node.Is("wait") && IsMerge(*node.operand(0)->producer())) {
      twins_[node.result()->id()] = twins_[node.operand(0)->id()];
    } else if (!IsMerge(node)) {
      Copy(node, std::nullopt);
    } else if (!Reduces(node)) {
      builder_.origin() = node.origin();
      const Tensor whole = builder_.Op("assemble", builder_.Wrap(twins_[node.operand(0)->id()]));
      whole.value()->set_layout(LayoutFor(*node.result(), 0));
      twins_[node.result()->id()] = {whole.value()};
    }
  }

  void EmitFor(const Node& node, int microbatch) {
    if (dissolved_.contains(&node)) return;
    builder_.origin() = node.origin();
    builder_.origin().microbatch = microbatch;
    if (node.Is("to_partial") && !PerMicrobatch(node.operand(0)) && microbatch > 0) {
      const Value& result = *node.result();
      const Tensor nothing =
          Constant(builder_, result.type(), {ReductionIdentity(result.layout()->reduction)});
      nothing.value()->set_layout(LayoutFor(result, microbatch));
      twins_[result.id()].push_back(nothing.value());
    } else {
      Copy(node, microbatch);
    }
    for (const Value* result : node.results()) {
      const auto merges = merges_of_.find(result);
      if (merges == merges_of_.end()) continue;
      for (const Node* merge : merges->second) Accumulate(*merge, Twin(result, microbatch));
    }
  }

  void Accumulate(const Node& merge, Value* term) {
    std::vector<Value*>& total = twins_[merge.result()->id()];
    if (!total.empty()) {
      const std::string_view op = CombiningOp(merge.operand(0)->layout()->reduction);
      const bool logical = term->dtype() == DType::kBool;
      const Tensor before = builder_.Wrap(total[0]);
      Value* sum =
          (logical ? builder_.Fail(InvalidArgument("a bool cannot be partial over microbatches"))
                   : builder_.Op(op, {before, builder_.Wrap(term)}))
              .value();
      if (sum == nullptr) return;
      sum->set_layout(term->layout());
      term = sum;
    }
    total = {term};
  }

  void Copy(const Node& node, std::optional<int> microbatch) {
    std::vector<Value*> operands;
    for (const Value* operand : node.operands())
      operands.push_back(Twin(operand, microbatch.value_or(0)));
    Node* twin = graph_.AddCopy(node, operands);
    twin->origin().microbatch = microbatch;
    for (const Value* result : node.results()) {
      twin->result(result->index())->set_layout(LayoutFor(*result, microbatch.value_or(0)));
      twins_[result->id()].push_back(twin->result(result->index()));
    }
    for (const Node* first : node.runs_after()) {
      graph_.AddControlEdge(Twin(first->result(), microbatch.value_or(count_ - 1))->producer(),
                            twin);
    }
  }

  Value* Twin(const Value* value, int microbatch) const {
    return twins_[value->id()][PerMicrobatch(value) ? microbatch : 0];
  }

  // A split over microbatches becomes a fixed piece, and a partial value over them a plain addend.
  std::optional<Layout> LayoutFor(const Value& value, int microbatch) const {
    if (!value.layout()) return std::nullopt;
    Layout layout = *value.layout();
    layout.mesh = mesh_;
    std::erase_if(layout.partial, [](const Cut& cut) { return cut.axis == kAxis; });
    const auto rebase = [&](Cut& cut) {
      if (cut.axis == kAxis) cut = Cut::Fixed(microbatch, count_);
      if (!cut.fixed()) --cut.axis;
    };
    std::ranges::for_each(layout.partial, rebase);
    for (AxisLayout& axis : layout.axes) std::ranges::for_each(axis.cuts, rebase);
    return layout.IsReplicated() ? std::nullopt : std::optional(layout);
  }

  Graph& graph_;
  Builder builder_;
  std::vector<Node*> nodes_;
  int count_;
  Mesh mesh_;
  std::vector<std::vector<Value*>> twins_;  // By old value, then microbatch.
  absl::flat_hash_map<const Value*, std::vector<const Node*>> merges_of_;
  absl::flat_hash_set<const Node*> dissolved_;
};

absl::Status CheckUnrollable(const Graph& graph) {
  if (!graph.partitioned()) return InvalidArgument("the graph must be partitioned first");
  if (std::ranges::any_of(graph.inputs(), PerMicrobatch) ||
      std::ranges::any_of(graph.outputs(), PerMicrobatch)) {
    return InvalidArgument("inputs and outputs cannot be laid out over microbatches");
  }
  const int64_t count = graph.mesh().axes()[kAxis].size;
  const int64_t body = std::ranges::count_if(
      graph.nodes(), [](const Node& node) { return PerMicrobatch(node.result()); });
  if (body * count > kMaxUnrolledNodes) {
    return InvalidArgument(count, " microbatches are too many: with ", body,
                           " nodes in each, the most is ", kMaxUnrolledNodes / body);
  }
  for (const Node& node : graph.nodes()) {
    const bool repeated = std::ranges::any_of(node.operands(), PerMicrobatch) ||
                          std::ranges::any_of(node.results(), PerMicrobatch);
    if (repeated && !IsMerge(node) && !std::ranges::all_of(node.results(), PerMicrobatch)) {
      return InvalidArgument(node.Describe(),
                             " runs for each microbatch, but a result's layout does not say so");
    }
    if (!node.op().collective) continue;
    const Cuts moved = MovedCuts(node);
    const bool over_microbatches = std::ranges::find(moved, kAxis, &Cut::axis) != moved.end();
    if (node.Is("transfer") || (over_microbatches && (moved.size() > 1 || !IsMerge(node)))) {
      return InvalidArgument(node.Describe(),
                             " cannot be unrolled: only an all-reduce or all-gather of their own ",
                             "may span microbatches");
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<bool> Unroll(Graph& graph) {
  if (!graph.mesh().FindAxis(kMicrobatchAxis)) return false;
  WEFT_RETURN_IF_ERROR(CheckUnrollable(graph));
  WEFT_RETURN_IF_ERROR(Unroller(graph).Run());
  return true;
}

}  // namespace

Pass UnrollMicrobatchesPass() { return {"unroll", Unroll}; }

}  // namespace weft
