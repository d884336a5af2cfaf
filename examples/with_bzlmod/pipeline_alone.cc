// Runs two stages under a zero-bubble schedule, with no sharding and no runtime, and checks the
// weights' gradients against those of the model in one piece.
#include <iostream>
#include <map>
#include <string>

#include "absl/status/status.h"
#include "autograd/base/status.h"
#include "autograd/ops/ops.h"
#include "autograd/reference/compare.h"
#include "pipeline/backward/runner.h"
#include "pipeline/schedule/named.h"

namespace weft {
namespace {

constexpr int kMicrobatches = 4;

// A layer for each of `weights`, and perhaps the loss.
absl::StatusOr<SplitStage> Stage(const std::vector<std::string>& weights, bool last) {
  Graph graph;
  Builder b(&graph);
  Tensor x = b.Input("x", F32({1, 2}));
  for (const std::string& name : weights) x = Tanh(MatMul(x, b.Parameter(name, F32({2, 2}))));
  b.Output("y", last ? Sum(x * x) : x);
  WEFT_RETURN_IF_ERROR(b.status());
  return SplitBackward(graph);
}

Nest<Literal> Microbatch(int index) {
  return Nest<Literal>::List({Literal({1, 2}, {0.1 * index, 1 - (0.2 * index)})});
}

// Returns the gradients of both stages' weights.
absl::StatusOr<Literals> RunPipeline(const Simulation& simulation, const Literals& weights) {
  WEFT_ASSIGN_OR_RETURN(const SplitStage first, Stage({"a"}, /*last=*/false));
  WEFT_ASSIGN_OR_RETURN(const SplitStage second, Stage({"b"}, /*last=*/true));
  StageRunner stages[] = {{&first, weights}, {&second, weights}};
  std::map<int, Nest<Literal>> sent;  // For each microbatch: an activation, and then its gradient.
  for (const auto [stage, kind, microbatch] : simulation.order) {
    StageRunner& runner = stages[stage];
    Nest<Literal>& wire = sent[microbatch];
    if (kind == ActionKind::kForward) {
      WEFT_ASSIGN_OR_RETURN(wire,
                            runner.Forward(microbatch, stage == 0 ? Microbatch(microbatch) : wire));
      continue;
    }
    // B is I and W together.
    if (kind != ActionKind::kWeight) {
      WEFT_ASSIGN_OR_RETURN(wire, stage == 0 ? runner.BackwardInput(microbatch, wire)
                                             : runner.BackwardInput(microbatch));
    }
    if (kind != ActionKind::kInput)
      WEFT_RETURN_IF_ERROR(runner.BackwardWeight(microbatch).status());
  }
  WEFT_ASSIGN_OR_RETURN(Literals gradients, stages[0].FinishStep());
  WEFT_ASSIGN_OR_RETURN(Literals of_second, stages[1].FinishStep());
  gradients.merge(of_second);
  return gradients;
}

absl::StatusOr<Literals> RunInOnePiece(const Literals& weights) {
  WEFT_ASSIGN_OR_RETURN(const SplitStage whole, Stage({"a", "b"}, /*last=*/true));
  StageRunner runner(&whole, weights);
  for (int microbatch = 0; microbatch < kMicrobatches; ++microbatch) {
    WEFT_RETURN_IF_ERROR(runner.Forward(microbatch, Microbatch(microbatch)).status());
    WEFT_RETURN_IF_ERROR(runner.Backward(microbatch).status());
  }
  return runner.FinishStep();
}

absl::Status Run() {
  WEFT_ASSIGN_OR_RETURN(const Schedule schedule,
                        MakeSchedule("zb-h1", {.ranks = 2, .microbatches = kMicrobatches}));
  const Simulation simulation = Simulate(schedule, {.stages = {{}, {}}});

  const Literals weights = {{"a", Literal({2, 2}, {0.5, -1, 0.25, 0.75})},
                            {"b", Literal({2, 2}, {1, 0.5, -0.5, 0.25})}};
  WEFT_ASSIGN_OR_RETURN(const Literals expected, RunInOnePiece(weights));
  WEFT_ASSIGN_OR_RETURN(const Literals actual, RunPipeline(simulation, weights));
  WEFT_RETURN_IF_ERROR(CheckClose(expected.at("a"), actual.at("a"), kPassTolerance));
  return CheckClose(expected.at("b"), actual.at("b"), kPassTolerance);
}

}  // namespace
}  // namespace weft

int main() {
  const absl::Status status = weft::Run();
  std::cout << status << '\n';
  return status.ok() ? 0 : 1;
}
