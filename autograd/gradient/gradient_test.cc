#include "autograd/gradient/gradient.h"

#include <cmath>
#include <set>
#include <string>
#include <vector>

#include "autograd/gradient/optimizer.h"
#include "autograd/ir/verifier.h"
#include "autograd/ops/ops.h"
#include "autograd/reference/interpreter.h"
#include "autograd/testing/meaning.h"
#include "autograd/testing/op_cases.h"
#include "autograd/testing/random_graph.h"
#include "autograd/testing/status_matchers.h"

namespace weft::autograd {
namespace {

using ::testing::DoubleNear;
using ::testing::ElementsAre;
using ::testing::Pointwise;
using Tensors = std::vector<Tensor>;

// A sum of the tensors' elements with unequal weights, so that no error can cancel.
Tensor Weighted(Builder& builder, const Tensors& tensors) {
  Tensor total = Constant(builder, F32({}), {0});
  double phase = 0;
  for (const Tensor x : tensors) {
    if (!x || x.dtype() != DType::kF32) continue;
    std::vector<double> weights(NumElements(x.shape()));
    for (double& weight : weights) weight = std::sin(++phase);
    total = total + Sum(x * Constant(builder, x.type(), weights));
  }
  return total;
}

// Checks the gradient of `outputs` against central differences, and returns it.
Tensors CheckGradient(Builder& builder, const Tensors& outputs) {
  Graph& graph = builder.graph();
  Tensors inputs;
  for (Value* input : graph.inputs()) {
    if (input->dtype() == DType::kF32) inputs.push_back(builder.Wrap(input));
  }
  graph.RemoveOutputs([](const OutputRole&) { return true; });
  const Tensor objective = Weighted(builder, outputs);
  builder.Output("objective", objective);
  const auto forward = graph.Clone();
  Tensors gradients = Gradients(objective, inputs);
  for (size_t i = 0; i < inputs.size(); ++i) {
    builder.Output("d" + inputs[i].value()->name(),
                   gradients[i] ? gradients[i] : ZerosLike(inputs[i]));
  }
  EXPECT_OK(builder.status());
  EXPECT_OK(Verify(graph));

  Literals values = RandomInputs(graph, 7);
  const Literals computed = Interpret(graph, values).value().outputs;
  for (const Tensor input : inputs) {
    const std::string& name = input.value()->name();
    Literal measured = values[name];
    // A spread of the elements, always with the last.
    for (int64_t i = measured.size() - 1; i >= 0; --i) {
      measured[i] = computed.at("d" + name)[i];
      if ((measured.size() - 1 - i) % (1 + measured.size() / 8) != 0) continue;
      constexpr double kStep = 1e-6;
      const auto objective_at = [&](double shift) {
        Literals shifted = values;
        shifted[name][i] += shift;
        return Interpret(*forward, shifted).value().outputs["objective"][0];
      };
      measured[i] = (objective_at(kStep) - objective_at(-kStep)) / (2 * kStep);
    }
    EXPECT_OK(CheckClose(measured, computed.at("d" + name), 1e-6)) << "the gradient of " << name;
  }
  return gradients;
}

class OpGradient : public ::testing::TestWithParam<OpCase> {};

TEST_P(OpGradient, FirstAndSecondOrderMatchFiniteDifferences) {
  const auto graph = GetParam().Build();
  Builder builder(graph.get());
  CheckGradient(builder, CheckGradient(builder, builder.Wrap(graph->outputs())));
}

// With gradients at a node's statistics too, the test above takes fused ops apart. This one reaches
// their own rules.
TEST_P(OpGradient, FirstResultAloneMatchesFiniteDifferences) {
  const auto graph = GetParam().Build();
  Builder builder(graph.get());
  Tensors firsts = builder.Wrap(graph->outputs());
  if (std::erase_if(firsts, [](Tensor x) { return x.value()->index() > 0; }) == 0) firsts.resize(1);
  CheckGradient(builder, CheckGradient(builder, firsts));
}

INSTANTIATE_TEST_SUITE_P(All, OpGradient, ::testing::ValuesIn(OpCases()),
                         ::testing::PrintToStringParamName());

TEST(Gradient, RandomModelsMatchFiniteDifferences) {
  for (int seed = 0; seed < NumDraws(30); ++seed) {
    SCOPED_TRACE(seed);
    Dice dice(seed);
    const auto graph = RandomModel(dice, Mesh());
    Builder builder(graph.get());
    CheckGradient(builder, {builder.Wrap(graph->FindOutput("loss"))});
  }
}

TEST(Registry, EveryOpHasAllItsPiecesAndACase) {
  std::set<const OpDef*> in_cases;
  for (const OpCase& op_case : OpCases()) {
    const auto graph = op_case.Build();
    for (const Node& node : graph->nodes()) {
      in_cases.insert(&node.op());
      const auto is_float = [](const Value* value) { return IsFloat(value->dtype()); };
      if (std::ranges::none_of(node.operands(), is_float) ||
          std::ranges::none_of(node.results(), is_float))
        continue;
      EXPECT_TRUE(node.op().gradient || node.op().decompose) << node.op().name;
    }
  }
  const std::set<std::string> only_partitioned = {"wait", "assemble", "to_partial"};
  for (const OpDef* op : AllOps()) {
    EXPECT_TRUE(op->reference || op->decompose || op->collective) << op->name;
    EXPECT_TRUE(in_cases.contains(op) || op->collective || only_partitioned.contains(op->name))
        << op->name;
  }
}

std::vector<double> Evaluate(Tensor x, const Literals& inputs) {
  Graph& graph = x.builder().graph();
  graph.RemoveOutputs([](const OutputRole&) { return true; });
  x.builder().Output("it", x);
  EXPECT_OK(x.builder().status());
  return Interpret(graph, inputs).value().outputs["it"].data;
}

TEST(Gradient, GoesToAnyOrder) {
  Graph graph;
  Builder builder(&graph);
  const Tensor x = builder.Input("x", F32({}));
  Tensor y = x * x * x * x * x;
  for (const double expected : {80, 160, 240, 240, 120}) {
    y = Gradients(y, {x})[0];
    EXPECT_THAT(Evaluate(y, {{"x", Literal({}, {2})}}), ElementsAre(expected));
  }
}

TEST(Gradient, AWeightUsedTwiceGetsBothTerms) {
  Graph graph;
  Builder builder(&graph);
  const Tensor x = builder.Input("x", F32({2}));
  const Tensor w = builder.Parameter("w", F32({2, 2}));
  const Tensor loss = Sum(MatMul(MatMul(x, w), w));
  const Tensors gradients = Gradients(loss, {x, w});
  const Literals inputs = {{"x", Literal({2}, {1, 2})}, {"w", Literal({2, 2}, {1, 2, 3, 4})}};
  EXPECT_THAT(Evaluate(loss, inputs), ElementsAre(91));
  EXPECT_THAT(Evaluate(gradients[0], inputs), ElementsAre(17, 37));
  EXPECT_THAT(Evaluate(gradients[1], inputs), ElementsAre(10, 14, 16, 24));
}

TEST(Gradient, OnlyChosenInputsCostAnything) {
  Graph graph;
  Builder builder(&graph);
  const Tensor x = builder.Input("x", F32({2, 2}));
  const Tensor w = builder.Parameter("w", F32({2, 2}));
  const Tensor cut_off = builder.Parameter("cut_off", F32({}));
  const Tensors gradients = Gradients(Sum(MatMul(x, w)) * StopGradient(cut_off), {w, cut_off});
  EXPECT_TRUE(gradients[0]);
  EXPECT_FALSE(gradients[1]);
  EXPECT_EQ(CountNodes(graph, "matmul"), 2);
}

TEST(Gradient, TripsThatDoNotRunLeaveNoNaN) {
  Graph graph;
  Builder builder(&graph);
  const Tensor x = builder.Input("x", F32({}));
  using State = absl::Span<const Tensor>;
  const Tensor y = While(
      {x}, 5, [](State s) { return Less(ScalarLike(s[0], 0), s[0]); },
      [](State s) { return Tensors{Sqrt(s[0]) - 3}; })[0];
  const Literals inputs = {{"x", Literal({}, {4})}};
  EXPECT_THAT(Evaluate(y, inputs), ElementsAre(-1));
  EXPECT_THAT(Evaluate(Gradients(y, {x})[0], inputs), ElementsAre(0.25));
}

TEST(Gradient, RefusesALossThatIsNotAScalar) {
  Graph graph;
  Builder builder(&graph);
  const Tensor x = builder.Input("x", F32({2}));
  Gradients(x, {x});
  EXPECT_THAT(builder.status(), FailsWith("must be a floating-point scalar, not f32[2]"));
}

TEST(CrossEntropy, SkipsIgnoredTargetsAndMakesNoNaN) {
  Graph graph;
  Builder builder(&graph);
  const Tensor logits = builder.Input("logits", F32({2, 11}));
  const Tensor loss = CrossEntropy(logits, builder.Input("targets", I32({2})));
  Literals inputs = {{"logits", Literal(Window::Whole({2, 11}))},
                     {"targets", Literal({2}, {10, -100})}};
  EXPECT_THAT(Evaluate(loss, inputs), ElementsAre(DoubleNear(std::log(11), 1e-12)));
  inputs["targets"][0] = -100;
  EXPECT_THAT(Evaluate(loss, inputs), ElementsAre(0));
  EXPECT_THAT(Evaluate(Gradients(loss, {logits})[0], inputs), ::testing::Each(0));
}

TEST(CrossEntropy, GivesEqualSharesUnderAHugeFiniteMask) {
  for (const bool in_two_steps : {false, true}) {
    Graph graph;
    Builder builder(&graph);
    const Tensor logits = builder.Input("logits", F32({1, 4}));
    const Tensor targets = Constant(builder, I32({1}), {2});
    const Tensor loss =
        in_two_steps ? NllLoss(LogSoftmax(logits, -1), targets) : CrossEntropy(logits, targets);
    const Literals inputs = {{"logits", Literal({1, 4}, std::vector(4, -3e38))}};
    EXPECT_THAT(Evaluate(loss, inputs), ElementsAre(DoubleNear(std::log(4), 1e-12)));
    EXPECT_THAT(Evaluate(Gradients(loss, {logits})[0], inputs),
                ::testing::Pointwise(DoubleNear(1e-12), std::vector{0.25, 0.25, -0.75, 0.25}));
  }
}

// The gradients of a and b are 3 and 4.
Evaluation StepOnce(const TrainingSpec& spec) {
  const auto graph = MustParse(R"(
    %a = parameter : f32[1,1]
    %b = parameter : f32[1]
    %unused = parameter : f32[1]
    %three = constant (values=[3])
    %four = constant (values=[4])
    %x = mul %a, %three
    %y = mul %b, %four
    %z = add %x, %y
    %loss = reduce_sum %z (axes=[0,1])
    output loss = %loss)");
  EXPECT_OK(AddTrainingStep(*graph, spec));
  Literals inputs;
  for (const Value* input : graph->inputs()) {
    inputs[input->name()] =
        Literal(input->shape(), {input->kind() == ValueKind::kState ? 0.0 : 1.0});
  }
  inputs[std::string(kLearningRateInput)][0] = 0.1;
  return Interpret(*graph, inputs).value();
}

TEST(TrainingStep, ClipsByTheGlobalNormAndDecaysOnlyMatrices) {
  Evaluation step = StepOnce({.optimizer = Sgd{.weight_decay = 0.5}, .clip_norm = 1});
  EXPECT_DOUBLE_EQ(step.outputs[std::string(kGradNormOutput)][0], 5);
  EXPECT_NEAR(step.updates["a"][0], 1 - 0.1 * (0.6 + 0.5), 1e-7);
  EXPECT_NEAR(step.updates["b"][0], 1 - 0.1 * 0.8, 1e-7);
  EXPECT_FALSE(step.updates.contains("unused"));
}

TEST(TrainingStep, AdamsFirstStepMovesByTheRate) {
  Evaluation step = StepOnce({.optimizer = AdamW{.weight_decay = 0.5},
                              .frozen = [](const Value& p) { return p.name() == "b"; }});
  EXPECT_DOUBLE_EQ(step.outputs[std::string(kGradNormOutput)][0], 3);
  const std::vector got = {step.updates["a"][0], step.updates["a.adam_mean"][0],
                           step.updates["a.adam_variance"][0]};
  EXPECT_THAT(got, Pointwise(DoubleNear(1e-8), {0.95 - 0.1, 0.3, 0.45}));
  EXPECT_FALSE(step.updates.contains("b"));
}

}  // namespace
}  // namespace weft::autograd
