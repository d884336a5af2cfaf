#include "pipeline/unroll.h"

#include <algorithm>
#include <deque>
#include <map>
#include <optional>
#include <ranges>

#include "absl/container/flat_hash_map.h"
#include "autograd/base/status.h"
#include "autograd/ir/builder.h"
#include "autograd/ir/collectives.h"
#include "autograd/ops/ops.h"
#include "pipeline/body.h"
#include "pipeline/microbatches.h"

namespace weft {
namespace {

using pipeline::Body;

constexpr int64_t kMaxUnrolledNodes = 2'000'000;

bool RunsIn(const Node& node, ActionKind kind) {
  const StepPart part = node.origin().part;
  if (part == StepPart::kForward) return kind == ActionKind::kForward;
  return kind == ActionKind::kBackward ||
         kind == (part == StepPart::kWeights ? ActionKind::kWeight : ActionKind::kInput);
}

std::string_view CombiningOp(Reduction reduction) {
  if (reduction == Reduction::kSum) return "add";
  if (reduction == Reduction::kLogSumExp) return "log_add_exp";
  return reduction == Reduction::kMax ? "maximum" : "minimum";
}

// Appends the unrolled program to the graph, then erases the old one.
class Unroller {
 public:
  Unroller(Graph& graph, const Body& body, const pipeline::ActionOrder* order)
      : graph_(graph),
        body_(body),
        order_(order),
        builder_(&graph),
        nodes_(graph.NodeList()),
        count_(body.microbatches()),
        mesh_({graph.mesh().axes().begin() + (body.has_axis() ? 1 : 0), graph.mesh().axes().end()}),
        copies_(graph.value_id_limit()) {}

  absl::Status Run() {
    for (Value* input : graph_.inputs()) copies_[input->id()] = {input};
    for (const std::vector<const Node*>& phase : Phases()) {
      std::vector<const Node*> repeated;
      for (const Node* node : phase) {
        if (!body_.Contains(*node)) {
          EmitOnce(*node);
        } else if (!body_.IsAbsorbedAdd(*node)) {
          repeated.push_back(node);
        }
      }
      EmitBody(repeated);
    }
    for (int i = 0; i < std::ssize(graph_.outputs()); ++i)
      graph_.SetUse({nullptr, i}, CopyOf(graph_.outputs()[i], 0));
    for (Node* node : nodes_ | std::views::reverse) graph_.Erase(node);
    for (Value* input : graph_.inputs()) input->set_layout(LayoutFor(*input, 0));
    graph_.set_mesh(mesh_);
    return builder_.status();
  }

 private:
  // The nodes of an action that are still to be emitted.
  struct Work {
    std::deque<const Node*> left;
    int microbatch = 0;
  };

  // Collectives over microbatches divide the step into phases, and each node goes into the latest
  // phase that it can. So the count of scored tokens gets the first phase to itself, and each
  // microbatch's forward stays next to its backward.
  std::vector<std::vector<const Node*>> Phases() const {
    absl::flat_hash_map<const Node*, size_t> merges_after;
    std::vector<std::vector<const Node*>> phases;
    for (const Node* node : nodes_ | std::views::reverse) {
      const size_t phase = merges_after[node];
      const auto precede = [&](const Node* earlier) {
        if (earlier == nullptr) return;
        const bool leaves_body = body_.Contains(*earlier) && !body_.Contains(*node);
        size_t& merges = merges_after[earlier];
        merges = std::max(merges, phase + (leaves_body ? 1 : 0));
      };
      for (const Value* operand : node->operands()) precede(operand->producer());
      std::ranges::for_each(node->runs_after(), precede);
      phases.resize(std::max(phases.size(), phase + 1));
      phases[phase].push_back(node);
    }
    std::ranges::reverse(phases);
    for (std::vector<const Node*>& phase : phases) std::ranges::reverse(phase);
    return phases;
  }

  void EmitBody(absl::Span<const Node* const> nodes) {
    if (order_ == nullptr) {
      for (int microbatch = 0; microbatch < count_; ++microbatch) {
        for (const Node* node : nodes) EmitFor(*node, microbatch);
      }
      return;
    }
    std::vector<std::vector<const Node*>> by_stage(order_->placement.size());
    for (const Node* node : nodes) by_stage[*node->origin().stage].push_back(node);
    const auto work_of = [&](const Action& action) {
      Work work = {.microbatch = action.microbatch};
      std::ranges::copy_if(by_stage[action.stage], std::back_inserter(work.left),
                           [&](const Node* node) { return RunsIn(*node, action.kind); });
      return work;
    };
    for (const auto& [action, partner] : order_->turns) {
      Work running = work_of(action);
      Work waiting = partner ? work_of(*partner) : Work();
      for (; !running.left.empty() || !waiting.left.empty(); std::swap(running, waiting))
        EmitUntilExchange(running);
    }
  }

  void EmitUntilExchange(Work& work) {
    while (!work.left.empty()) {
      const Node& node = *work.left.front();
      work.left.pop_front();
      EmitFor(node, work.microbatch);
      if (node.op().communication.sparse) return;
    }
  }

  void EmitOnce(const Node& node) {
    builder_.origin() = node.origin();
    if (IsWait(node) && body_.IsMerge(*AwaitedBy(node))) {
      copies_[node.result()->id()] = copies_[node.operand(0)->id()];
    } else if (!body_.IsMerge(node)) {
      Copy(node, std::nullopt);
    } else if (Reduces(node)) {
      Value* sum = nullptr;
      for (const auto& [rank, total] : totals_[&node]) sum = Combined(node, sum, total);
      copies_[node.result()->id()] = {sum};
    } else {
      const Tensor whole = builder_.Op("assemble", builder_.Wrap(copies_[node.operand(0)->id()]));
      whole.value()->set_layout(LayoutFor(*node.result(), 0));
      copies_[node.result()->id()] = {whole.value()};
    }
  }

  void EmitFor(const Node& node, int microbatch) {
    builder_.origin() = node.origin();
    builder_.origin().microbatch = microbatch;
    if (node.Is("to_partial") && !body_.Contains(node.operand(0)) && microbatch > 0) {
      const Value& result = *node.result();
      const Tensor nothing =
          Constant(builder_, result.type(), {ReductionIdentity(result.layout()->reduction)});
      nothing.value()->set_layout(LayoutFor(result, microbatch));
      SetCopy(result, microbatch, nothing.value());
    } else {
      Copy(node, microbatch);
    }
    // Each rank keeps its own total, so that a tied weight's gradient travels once a step.
    const int rank = order_ == nullptr ? 0 : order_->placement[*node.origin().stage];
    for (const Value* result : node.results()) {
      for (const Node* merge : body_.MergesOf(result)) {
        Value*& total = totals_[merge][rank];
        total = Combined(*merge, total, CopyOf(result, microbatch));
      }
    }
  }

  Value* Combined(const Node& merge, Value* total, Value* term) {
    if (total == nullptr) return term;
    const std::string_view op = CombiningOp(merge.operand(0)->layout()->reduction);
    Value* sum = builder_.Op(op, {builder_.Wrap(total), builder_.Wrap(term)}).value();
    sum->set_layout(term->layout());
    return sum;
  }

  void Copy(const Node& node, std::optional<int> microbatch) {
    std::vector<Value*> operands;
    for (const Value* operand : node.operands())
      operands.push_back(CopyOf(operand, microbatch.value_or(0)));
    Node* copy = graph_.AddCopy(node, operands);
    copy->origin().microbatch = microbatch;
    for (const Value* result : node.results()) {
      copy->result(result->index())->set_layout(LayoutFor(*result, microbatch.value_or(0)));
      SetCopy(*result, microbatch.value_or(0), copy->result(result->index()));
    }
    for (const Node* first : node.runs_after()) {
      graph_.AddControlEdge(CopyOf(first->result(), microbatch.value_or(count_ - 1))->producer(),
                            copy);
    }
  }

  Value* CopyOf(const Value* value, int microbatch) const {
    return copies_[value->id()][body_.Contains(value) ? microbatch : 0];
  }

  void SetCopy(const Value& value, int microbatch, Value* copy) {
    copies_[value.id()].resize(body_.Contains(&value) ? count_ : 1);
    copies_[value.id()][microbatch] = copy;
  }

  // The layout without the microbatch axis: a split over it becomes this microbatch's fixed slice,
  // and a partial sum over it an ordinary value.
  std::optional<Layout> LayoutFor(const Value& value, int microbatch) const {
    if (!value.layout() || !body_.has_axis()) return value.layout();
    Layout layout = *value.layout();
    layout.mesh = mesh_;
    std::erase_if(layout.partial,
                  [](const Cut& cut) { return cut.axis == pipeline::kMicrobatchAxisIndex; });
    const auto rebase = [&](Cut& cut) {
      if (cut.axis == pipeline::kMicrobatchAxisIndex) cut = Cut::Fixed(microbatch, count_);
      if (!cut.fixed()) --cut.axis;
    };
    std::ranges::for_each(layout.partial, rebase);
    for (AxisLayout& axis : layout.axes) std::ranges::for_each(axis.cuts, rebase);
    return layout.IsReplicated() ? std::nullopt : std::optional(layout);
  }

  Graph& graph_;
  const Body& body_;
  const pipeline::ActionOrder* order_;
  Builder builder_;
  std::vector<Node*> nodes_;
  int count_;
  Mesh mesh_;
  std::vector<std::vector<Value*>> copies_;  // By old value, then microbatch.
  absl::flat_hash_map<const Node*, std::map<int, Value*>> totals_;  // By merge, then rank.
};

absl::Status CheckUnrollable(const Graph& graph, const Body& body) {
  if (!graph.partitioned()) return InvalidArgument("the graph must be partitioned first");
  if (!body.has_axis()) return absl::OkStatus();
  const auto in_body = [&](const Value* value) { return body.Contains(value); };
  if (std::ranges::any_of(graph.inputs(), in_body) ||
      std::ranges::any_of(graph.outputs(), in_body)) {
    return InvalidArgument("inputs and outputs cannot be laid out over microbatches");
  }
  const int64_t size =
      std::ranges::count_if(graph.nodes(), [&](const Node& node) { return body.Contains(node); });
  if (size * body.microbatches() > kMaxUnrolledNodes) {
    return InvalidArgument(body.microbatches(), " microbatches are too many: with ", size,
                           " nodes in each, the most is ", kMaxUnrolledNodes / size);
  }
  for (const Node& node : graph.nodes()) {
    const bool repeated = std::ranges::any_of(node.operands(), in_body) ||
                          std::ranges::any_of(node.results(), in_body);
    if (repeated && !body.IsMerge(node) && !std::ranges::all_of(node.results(), in_body)) {
      return InvalidArgument(node.Describe(),
                             " runs for each microbatch, but a result's layout does not say so");
    }
    if (!node.op().collective) continue;
    const Cuts moved = MovedCuts(node);
    const bool over_microbatches =
        std::ranges::find(moved, pipeline::kMicrobatchAxisIndex, &Cut::axis) != moved.end();
    const bool merges = moved.size() == 1 && node.num_operands() == 1 && body.IsMerge(node);
    if (CrossesMeshes(node) || (over_microbatches && !merges)) {
      return InvalidArgument(node.Describe(),
                             " cannot be unrolled: only an all-reduce or all-gather of their own ",
                             "may span microbatches");
    }
    if (merges && Reduces(node) && node.result()->dtype() == DType::kBool)
      return InvalidArgument("a bool cannot be partial over microbatches");
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status pipeline::Unroll(Graph& graph, const pipeline::ActionOrder* order) {
  const Body body(graph);
  WEFT_RETURN_IF_ERROR(CheckUnrollable(graph, body));
  return Unroller(graph, body, order).Run();
}

Pass UnrollMicrobatchesPass() {
  return {"unroll", [](Graph& graph) -> absl::StatusOr<bool> {
            if (!graph.mesh().FindAxis(kMicrobatchAxis)) return false;
            WEFT_RETURN_IF_ERROR(pipeline::Unroll(graph, nullptr));
            return true;
          }};
}

}  // namespace weft
