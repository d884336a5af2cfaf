// On any stage, I then W equals B equals the plain gradient, and the cut wastes nothing.
#include <algorithm>
#include <set>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "autograd/analysis/cost_model.h"
#include "autograd/gradient/gradient.h"
#include "autograd/ir/verifier.h"
#include "autograd/ops/ops.h"
#include "autograd/reference/compare.h"
#include "autograd/testing/meaning.h"
#include "autograd/testing/op_cases.h"
#include "autograd/testing/random_graph.h"
#include "autograd/testing/status_matchers.h"
#include "autograd/text/text.h"
#include "pipeline/backward/runner.h"
#include "pipeline/backward/split.h"

namespace weft::pipeline {
namespace {

using autograd::Dice;

double TotalFlops(const Graph& graph) {
  double flops = 0;
  for (const Node& node : graph.nodes()) flops += Flops(node);
  return flops;
}

// The values that are computed from incoming gradients.
std::set<const Value*> Downstream(const Graph& graph) {
  std::set<const Value*> reached;
  for (const Value* input : graph.inputs()) {
    if (input->name().starts_with(OutputGradientName(""))) reached.insert(input);
  }
  for (const Node& node : graph.nodes()) {
    if (std::ranges::any_of(node.operands(), [&](const Value* x) { return reached.contains(x); }))
      reached.insert(node.results().begin(), node.results().end());
  }
  return reached;
}

void CheckCut(const SplitStage& split) {
  const Graph& i = *split.backward_input;
  const Graph& w = *split.backward_weight;
  const Graph& b = *split.backward;
  for (const Graph* graph : {&i, &w, &b}) {
    EXPECT_OK(Verify(*graph));
    for (const Value* input : graph->inputs()) EXPECT_FALSE(input->uses().empty()) << input->name();
  }
  EXPECT_EQ(TotalFlops(i) + TotalFlops(w), TotalFlops(b));
  EXPECT_EQ(i.nodes().size() + w.nodes().size(), b.nodes().size());
  for (int k = 0; k < std::ssize(split.forward->outputs()); ++k) {
    const std::string& name = split.forward->output_role(k).name;
    EXPECT_TRUE(!IsReservedName(name) || b.FindInput(name) != nullptr) << name;
  }
  // No node of I has a result that is there for W alone.
  for (const Port& port : split.input_to_weight) {
    const Value* crossing = i.FindOutput(port.name);
    EXPECT_NE(w.FindInput(port.name), nullptr);
    EXPECT_TRUE(crossing->producer() == nullptr || crossing->uses().size() > 1) << port.name;
  }
  std::set<std::string> grouped;
  for (const ParameterGroup& group : split.groups) {
    for (const std::string& name : group.parameters) EXPECT_TRUE(grouped.insert(name).second);
  }
  EXPECT_EQ(grouped.size(), w.outputs().size());

  // A product that no incoming gradient feeds would be one of F's, computed again.
  if (std::ranges::any_of(split.signature.seeds, [](const auto& seed) {
        return std::holds_alternative<Ones>(seed.second);
      }))
    return;
  const std::set<const Value*> fed = Downstream(b);
  for (const Node& node : b.nodes())
    EXPECT_TRUE(!node.Is("matmul") || fed.contains(node.result())) << node.Describe();
}

// The stage with its plain gradient, as outputs "d.<input>".
std::unique_ptr<Graph> PlainGradient(const Graph& stage, const StageSpec& spec) {
  auto graph = stage.Clone();
  Builder builder(graph.get());
  std::vector<Tensor> inputs, outputs, seeds;
  for (Value* input : graph->inputs()) {
    if (IsFloat(input->dtype()) && !(spec.frozen && spec.frozen(*input)))
      inputs.push_back(builder.Wrap(input));
  }
  for (int k = 0; k < std::ssize(stage.outputs()); ++k) {
    const Tensor y = builder.Wrap(graph->outputs()[k]);
    const auto& chosen = spec.outputs_with_gradients;
    if (!IsFloat(y.dtype()) || (chosen && std::ranges::count(*chosen, k) == 0)) continue;
    outputs.push_back(y);
    seeds.push_back(y.rank() == 0 ? ScalarLike(y, 1)
                                  : builder.Input("seed." + stage.output_role(k).name, y.type()));
  }
  const std::vector<Tensor> gradients = VectorJacobianProduct(outputs, seeds, inputs);
  for (size_t k = 0; k < inputs.size(); ++k) {
    if (gradients[k]) builder.Output("d." + inputs[k].value()->name(), gradients[k]);
  }
  EXPECT_OK(builder.status());
  return graph;
}

Nest<Literal> Pick(const Nest<Port>& ports, const std::string& prefix, const Literals& from) {
  return ports.Transform([&](const Port& port) {
    const auto found = from.find(prefix + port.name);
    return found == from.end() ? Nest<Literal>() : Nest<Literal>(found->second);
  });
}

void ExpectClose(const Nest<Literal>& expected, const absl::StatusOr<Nest<Literal>>& actual) {
  ASSERT_OK(actual);
  for (size_t k = 0; k < expected.items().size(); ++k) {
    ASSERT_EQ((*actual)[k].absent(), expected[k].absent()) << k;
    if (expected[k].absent()) continue;
    EXPECT_OK(CheckClose(expected[k].leaf(), (*actual)[k].leaf(), kPassTolerance)) << k;
  }
}

void CheckStage(const Graph& stage, const StageSpec& spec, int microbatches) {
  SCOPED_TRACE(ToText(stage));
  ASSERT_OK_AND_ASSIGN(const SplitStage split, SplitBackward(stage, spec));
  CheckCut(split);
  const Signature& signature = split.signature;
  const auto plain = PlainGradient(stage, spec);
  const Literals weights = RandomInputs(stage, 0);
  StageRunner halves(&split, weights);
  StageRunner whole(&split, weights);
  Evaluation totals;
  for (int microbatch = 0; microbatch < microbatches; ++microbatch) {
    Literals values = RandomInputs(*plain, microbatch + 1);
    for (const Value* input : stage.inputs()) {
      if (input->persistent() || IsReservedName(input->name()))
        values[input->name()] = weights.at(input->name());
    }
    ASSERT_OK_AND_ASSIGN(Evaluation expected, Interpret(*plain, values));
    for (StageRunner* runner : {&halves, &whole}) {
      ExpectClose(Pick(signature.outputs, "", expected.outputs),
                  runner->Forward(microbatch, Pick(signature.inputs, "", values)));
    }
    const Nest<Literal> seeds = Pick(signature.outputs, "seed.", values);
    const Nest<Literal> input_gradients = Pick(signature.inputs, "d.", expected.outputs);
    ExpectClose(input_gradients, halves.BackwardInput(microbatch, seeds));
    ExpectClose(input_gradients, whole.Backward(microbatch, seeds));
    for (const Value* input : stage.inputs()) {
      if (!input->persistent() || !expected.outputs.contains("d." + input->name())) continue;
      const Literal& gradient = expected.outputs["d." + input->name()];
      Literal& total = totals.outputs.try_emplace(input->name(), gradient.window).first->second;
      for (int64_t k = 0; k < total.size(); ++k) total[k] += gradient[k];
    }
  }
  for (int microbatch = microbatches; microbatch-- > 0;)
    ASSERT_OK(halves.BackwardWeight(microbatch));
  for (const StageRunner* runner : {&halves, &whole}) {
    EXPECT_EQ(runner->weight_gradients().size(), totals.outputs.size());
    EXPECT_OK(CheckClose(totals, {.outputs = runner->weight_gradients()}, kPassTolerance));
    EXPECT_EQ(runner->bytes_held(), 0);
  }
}

// A copy in which each floating-point input is a weight or a stage input, as `is_weight` says.
std::unique_ptr<Graph> WithWeights(const Graph& graph, absl::FunctionRef<bool(int)> is_weight) {
  auto stage = std::make_unique<Graph>(graph.mesh());
  Builder builder(stage.get());
  std::vector<Tensor> inputs;
  inputs.reserve(graph.inputs().size());
  for (const Value* input : graph.inputs()) {
    inputs.push_back(IsFloat(input->dtype()) && is_weight(input->index())
                         ? builder.Parameter(input->name(), input->type())
                         : builder.Input(input->name(), input->type()));
  }
  const std::vector<Tensor> outputs = builder.Inline(graph, inputs);
  for (int k = 0; k < std::ssize(outputs); ++k)
    builder.Output(graph.output_role(k).name, outputs[k]);
  return stage;
}

// Every tensor is square, so that any can meet any other, and be an output.
std::unique_ptr<Graph> RandomTangle(Dice& dice) {
  auto stage = std::make_unique<Graph>();
  Builder builder(stage.get());
  std::vector<Tensor> pool;
  for (int64_t k = dice.Roll(1, 3); k > 0; --k)
    pool.push_back(builder.Input(absl::StrCat("x", k), F32({3, 3})));
  for (int64_t k = dice.Roll(1, 4); k > 0; --k)
    pool.push_back(builder.Parameter(absl::StrCat("w", k), F32({3, 3})));
  pool.push_back(Cast(builder.Input("mask", I32({3, 3})), DType::kF32));
  const auto combine = [&](Tensor a, Tensor b) {
    switch (dice.Roll(0, 6)) {
      case 0:
        return a + b;
      case 1:
        return SwiGlu(a, b);
      case 2:
        return StopGradient(a) * b;
      case 3:
        return Split(Concat({a, b}, 0), 0, {1, 3, 2})[1];
      case 4:
        return RmsNorm(a, Select(b, 0, 1), 0.1);
      default:
        return Tanh(MatMul(a, b, false, dice.OneIn(2)));
    }
  };
  for (int64_t k = dice.Roll(2, 10); k > 0; --k) {
    const Tensor a = dice.OneIn(2) ? pool.back() : dice.Pick(pool);
    pool.push_back(combine(a, dice.Pick(pool)));
  }
  builder.Output("last", pool.back());
  for (int64_t k = dice.Roll(1, 3); k > 0; --k) {
    const Tensor y = dice.Pick(pool);
    builder.Output(absl::StrCat("y", k), dice.OneIn(6) ? Sum(y) : y);
  }
  return stage;
}

StageSpec RandomSpec(Dice& dice, const Graph& stage) {
  StageSpec spec;
  if (dice.OneIn(3)) {
    spec.frozen = [frozen = dice.Roll(0, 2)](const Value& x) { return x.index() % 3 == frozen; };
  }
  if (dice.OneIn(3)) {
    spec.outputs_with_gradients =
        std::vector{static_cast<int>(dice.Roll(0, std::ssize(stage.outputs()) - 1))};
  }
  return spec;
}

TEST(SplitProperty, HoldsForEveryOpWithEachOperandAsTheWeightOrTheInput) {
  for (const autograd::OpCase& op_case : autograd::OpCases()) {
    const auto graph = op_case.Build();
    for (int chosen = 0; chosen < std::ssize(graph->inputs()); ++chosen) {
      if (!IsFloat(graph->inputs()[chosen]->dtype())) continue;
      for (const bool as_weight : {false, true}) {
        const auto stage = WithWeights(*graph, [&](int k) { return (k == chosen) == as_weight; });
        CheckStage(*stage, {}, 1);
        // A fused op's own rule applies only without gradients at its statistics.
        CheckStage(*stage, {.outputs_with_gradients = std::vector{0}}, 1);
        if (HasFailure()) return;
      }
    }
  }
}

TEST(SplitProperty, HoldsForRandomModels) {
  for (int seed = 0; seed < autograd::NumDraws(100) && !HasFailure(); ++seed) {
    Dice dice(seed);
    const auto model = autograd::RandomModel(dice, autograd::RandomMesh(dice));
    const auto stage = WithWeights(*model, [&](int) { return !dice.OneIn(4); });
    autograd::MarkAtRandom(dice, *stage, 4, {.unknown_axes = true, .partial = true});
    CheckStage(*stage, RandomSpec(dice, *stage), 2);
  }
}

TEST(SplitProperty, HoldsForRandomStagesWithReusedWeights) {
  for (int seed = 0; seed < autograd::NumDraws(200) && !HasFailure(); ++seed) {
    Dice dice(seed);
    const auto stage = RandomTangle(dice);
    CheckStage(*stage, RandomSpec(dice, *stage), 3);
  }
}

}  // namespace
}  // namespace weft::pipeline
