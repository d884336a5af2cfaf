#include "itergraph/testing/plain_loop.h"

#include <utility>

#include "autograd/base/status.h"
#include "autograd/reference/compare.h"
#include "autograd/reference/interpreter.h"
#include "autograd/testing/random_graph.h"

namespace weft::itergraph {
namespace {

// The interpreter keeps only the total of a partial value between runs, and that rounds. A real
// runtime keeps each rank's term, so here the terms are stored along an extra leading axis.
OpDef TermsOp(std::string name, bool adds_axis) {
  return {.name = std::move(name),
          .min_operands = 1,
          .attributes = {{"terms", 0}},
          .infer = [adds_axis](const Node& node) -> ResultTypes {
            TensorType type = node.operand(0)->type();
            if (adds_axis) type.shape.insert(type.shape.begin(), node.attr<int64_t>("terms"));
            if (!adds_axis) type.shape.erase(type.shape.begin());
            return std::vector{type};
          },
          .reference = [](ReferenceCall& call) { call.result().data = call.operand(0).data; }};
}

const OpRegistration kStoreTerms(TermsOp("store_terms", /*adds_axis=*/true));
const OpRegistration kLoadTerms(TermsOp("load_terms", /*adds_axis=*/false));

std::unique_ptr<Graph> WithTermsKeptApart(const Graph& original) {
  std::unique_ptr<Graph> graph = original.Clone();
  for (Value* carried : std::vector(graph->inputs().begin(), graph->inputs().end())) {
    const Layout partial = carried->LayoutOrReplicated();
    if (!carried->name().starts_with(kCarriedPrefix) || partial.partial.empty()) continue;
    Layout stacked = partial.Reduced();
    stacked.axes.insert(stacked.axes.begin(), {partial.partial});
    TensorType type = carried->type();
    type.shape.insert(type.shape.begin(), NumPieces(partial.partial));
    Value* terms = *graph->AddInput(ValueKind::kState, carried->name() + ".terms", type);
    terms->set_layout(stacked);
    if (!carried->uses().empty()) {
      Node* load = *graph->AddNode(*FindOp("load_terms"), {terms}, {}, {}, graph->Next(nullptr));
      load->result()->set_layout(partial);
      graph->ReplaceAllUses(carried, load->result());
    }
    for (int i = 0; i < std::ssize(graph->outputs()); ++i) {
      if (graph->output_role(i).updates != carried) continue;
      Node* store = *graph->AddNode(*FindOp("store_terms"), {graph->outputs()[i]},
                                    {{"terms", type.shape[0]}});
      store->result()->set_layout(stacked);
      graph->AddOutput(store->result(), {.updates = terms});
    }
  }
  return graph;
}

absl::Status CheckSame(const Literals& expected, const Literals& actual) {
  return CheckClose(Evaluation{expected, {}}, Evaluation{actual, {}}, /*tolerance=*/0);
}

// Runs `graph` on `batch` and `state`, and applies its updates.
absl::StatusOr<Literals> Run(const Graph& graph, Literals batch, Literals& state) {
  batch.insert(state.begin(), state.end());
  WEFT_ASSIGN_OR_RETURN(Evaluation evaluation, Interpret(graph, batch));
  for (auto& [name, value] : evaluation.updates) state[name] = std::move(value);
  return std::move(evaluation.outputs);
}

Literals Draw(const Graph& graph, uint64_t seed, bool persistent) {
  Literals drawn = RandomInputs(graph, seed);
  std::erase_if(drawn, [&](const auto& entry) {
    return graph.FindInput(entry.first)->persistent() != persistent;
  });
  return drawn;
}

}  // namespace

std::string Order(const Graph& graph) {
  std::string order;
  for (const Node& node : graph.nodes())
    absl::StrAppend(&order, order.empty() ? "" : " ", node.result()->name());
  return order;
}

absl::Status CheckSameAsPlainLoop(const Graph& step, const IterGraph& graph, const Runs& runs) {
  WEFT_RETURN_IF_ERROR(graph.Lint());
  autograd::Dice dice(runs.seed);
  Literals plain_state = Draw(step, runs.seed, /*persistent=*/true);
  Literals state = plain_state;
  Literals batch;
  std::vector<Literals> expected;  // These two are by step.
  std::vector<Literals> actual;
  const auto execute = [&](Phase phase) -> absl::Status {
    const bool flushes = phase == Phase::kFlush;
    const std::unique_ptr<Graph> program = WithTermsKeptApart(graph.graph(phase));
    WEFT_ASSIGN_OR_RETURN(const Literals outputs,
                          Run(*program, flushes ? Literals() : batch, state));
    const size_t started = actual.size();
    if (!flushes) actual.emplace_back();
    for (const auto& [name, value] : outputs) {
      if (name.starts_with(kLatePrefix)) {
        actual[started - 1][name.substr(kLatePrefix.size())] = value;
      } else {
        actual.back()[name] = value;
      }
    }
    return absl::OkStatus();
  };
  IterRunner runner(execute, {.has_moves = graph.has_moves(), .use_cleanup = runs.use_cleanup});
  for (const int length : runs.lengths) {
    for (int i = 1; i <= length; ++i) {
      batch = Draw(step, runs.seed * 1000 + expected.size(), /*persistent=*/false);
      WEFT_ASSIGN_OR_RETURN(expected.emplace_back(), Run(step, batch, plain_state));
      WEFT_RETURN_IF_ERROR(runner.Step(/*last=*/i == length));
      if (runs.flush_one_in > 0 && dice.OneIn(runs.flush_one_in))
        WEFT_RETURN_IF_ERROR(runner.Flush());
      if (runner.pending()) continue;
      WEFT_RETURN_IF_ERROR(CheckSame(plain_state, state));
      // As after a resume from a checkpoint.
      std::erase_if(state,
                    [](const auto& entry) { return entry.first.starts_with(kCarriedPrefix); });
    }
    if (runner.pending()) return absl::InternalError("work is pending after a last step");
  }
  for (size_t i = 0; i < expected.size(); ++i)
    WEFT_RETURN_IF_ERROR(WithContext(CheckSame(expected[i], actual[i]), absl::StrCat("step ", i)));
  return absl::OkStatus();
}

}  // namespace weft::itergraph
