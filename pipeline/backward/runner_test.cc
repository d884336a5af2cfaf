#include "pipeline/backward/runner.h"

#include <string>
#include <vector>

#include "autograd/testing/meaning.h"
#include "autograd/testing/status_matchers.h"

namespace weft::pipeline {
namespace {

using ::testing::ElementsAre;
using Names = Nest<std::string>;
using Tensors = Nest<Literal>;

Literal Vector(const std::vector<double>& elements) { return {{std::ssize(elements)}, elements}; }
Tensors One(const std::vector<double>& elements) { return Tensors::List({Vector(elements)}); }

SplitStage MustSplit(std::string_view text, const StageSpec& spec = {}) {
  return SplitBackward(*autograd::MustParse(text), spec).value();
}

class ReusedWeight : public ::testing::Test {
 protected:
  const SplitStage split_ = MustSplit(R"(
    %x = input : f32[2]
    %w = parameter : f32[2,2]
    %h = matmul %x, %w
    %y = matmul %h, %w
    %loss = reduce_sum %y (axes=[0])
    output loss = %loss)");
  const Literals weights_ = {{"w", {{2, 2}, {1, 2, 3, 4}}}};
  StageRunner runner_{&split_, weights_};
};

TEST_F(ReusedWeight, EachUseCountsOnce) {
  ASSERT_OK_AND_ASSIGN(const Tensors outputs, runner_.Forward(0, One({1, 2})));
  EXPECT_THAT(outputs[0].leaf().data, ElementsAre(91));
  ASSERT_OK_AND_ASSIGN(const Tensors dx, runner_.BackwardInput(0));
  EXPECT_THAT(dx[0].leaf().data, ElementsAre(17, 37));
  EXPECT_THAT(runner_.weight_gradients().at("w").data, ElementsAre(0, 0, 0, 0));
  EXPECT_THAT(runner_.BackwardWeight(0).value().at("w").data, ElementsAre(10, 14, 16, 24));
}

TEST_F(ReusedWeight, WReturnsTheTotalsFromAfterItRan) {
  for (const int microbatch : {0, 1, 2}) ASSERT_OK(runner_.Forward(microbatch, One({1, 2})));
  ASSERT_OK(runner_.BackwardInput(2));
  ASSERT_OK(runner_.BackwardInput(0));
  EXPECT_THAT(runner_.BackwardWeight(0).value().at("w").data, ElementsAre(10, 14, 16, 24));
  ASSERT_OK(runner_.Backward(1, Tensors::List({{}})));
  EXPECT_THAT(runner_.BackwardWeight(2).value().at("w").data, ElementsAre(30, 42, 48, 72));
  EXPECT_THAT(runner_.FinishStep().value().at("w").data, ElementsAre(30, 42, 48, 72));
  EXPECT_THAT(runner_.weight_gradients().at("w").data, ElementsAre(0, 0, 0, 0));
}

TEST_F(ReusedWeight, RefusesActionsOutOfOrder) {
  EXPECT_THAT(runner_.BackwardInput(3), FailsWith("microbatch 3: I comes before its F"));
  EXPECT_THAT(runner_.Backward(3), FailsWith("B comes before its F"));
  ASSERT_OK(runner_.Forward(3, One({1, 2})));
  EXPECT_THAT(runner_.Forward(3, One({1, 2})), FailsWith("F comes after its F has already run"));
  EXPECT_THAT(runner_.BackwardWeight(3), FailsWith("W comes before its I"));
  ASSERT_OK(runner_.BackwardInput(3));
  EXPECT_THAT(runner_.BackwardInput(3), FailsWith("I comes after its I"));
  EXPECT_THAT(runner_.Backward(3), FailsWith("B comes after its I"));
  EXPECT_THAT(runner_.FinishStep(), FailsWith("the end of the step comes before its W"));
  ASSERT_OK(runner_.BackwardWeight(3));
  EXPECT_THAT(runner_.BackwardWeight(3), FailsWith("W comes after its W or B"));
  EXPECT_THAT(runner_.FinishStep().value().at("w").data, ElementsAre(10, 14, 16, 24));
}

TEST_F(ReusedWeight, RefusesBadTensors) {
  EXPECT_THAT(runner_.Forward(0, One({1})), FailsWith("inputs[0]: its shape is [1], not [2]"));
  EXPECT_THAT(runner_.Forward(0, Tensors()), FailsWith("x must be given, as f32[2]"));
  EXPECT_THAT(StageRunner(&split_, {}).Forward(0, One({1, 2})), FailsWith("w must be given"));
  ASSERT_OK(runner_.Forward(0, One({1, 2})));
  EXPECT_THAT(runner_.Backward(0, Tensors::List({Literal({}, {2})})), FailsWith("loss is a loss"));
  EXPECT_THAT(runner_.Backward(0, Tensors::List({{}, Vector({1})})),
              FailsWith("outputs:   [loss f32[]]\n  gradients: [none, tensor[1]]\n"
                        "  inputs:    [x f32[2]]"));
}

TEST_F(ReusedWeight, AFailedRunCanBeTriedAgain) {
  bool broken = false;
  StageRunner runner(&split_, weights_, [&](const Graph& graph, const Literals& inputs) {
    return broken ? Evaluation() : Interpret(graph, inputs);
  });
  ASSERT_OK(runner.Forward(0, One({1, 2})));
  ASSERT_OK(runner.BackwardInput(0));
  broken = true;
  EXPECT_THAT(runner.BackwardWeight(0), FailsWith("did not return weft.weight_grad.w"));
  broken = false;
  EXPECT_THAT(runner.BackwardWeight(0).value().at("w").data, ElementsAre(10, 14, 16, 24));
}

TEST(StageRunner, OnlyWhatWReadsOutlivesI) {
  const SplitStage split = MustSplit(R"(
    %x = input : f32[2]
    %w = parameter : f32[2]
    %a = mul %x, %w
    %b = sin %a
    %c = sin %b
    %y = sin %c
    output y = %y)");
  StageRunner runner(&split, {{"w", Vector({3, 4})}});
  for (int step = 0; step < 20; ++step) {
    ASSERT_OK(runner.Forward(0, One({1, 2})));
    EXPECT_EQ(runner.bytes_held(), 32);  // x, a, b and c.
    ASSERT_OK(runner.BackwardInput(0));
    EXPECT_EQ(runner.bytes_held(), 16);  // x, and a's gradient.
    ASSERT_OK(runner.Forward(1, One({1, 2})));
    ASSERT_OK(runner.BackwardWeight(0));
    EXPECT_EQ(runner.bytes_held(), 32);
    ASSERT_OK(runner.Backward(1));
    EXPECT_EQ(runner.bytes_held(), 0);
    ASSERT_OK(runner.FinishStep());
  }
}

TEST(StageRunner, ABoundaryNodeMayHaveSeveralResults) {
  const SplitStage split = MustSplit(R"(
    %x = input : f32[2]
    %v = parameter : f32[2]
    %w = parameter : f32[2]
    %a, %b = foreach_mul %x, %x, %v, %w (length=2)
    output a = %a
    output b = %b)");
  StageRunner runner(&split, {{"v", Vector({3, 4})}, {"w", Vector({5, 6})}});
  ASSERT_OK(runner.Forward(0, One({1, 2})));
  ASSERT_OK_AND_ASSIGN(const Tensors dx,
                       runner.BackwardInput(0, Tensors::List({Vector({1, 1}), Vector({10, 10})})));
  EXPECT_THAT(dx[0].leaf().data, ElementsAre(53, 64));
  ASSERT_OK_AND_ASSIGN(const Literals dw, runner.BackwardWeight(0));
  EXPECT_THAT(dw.at("v").data, ElementsAre(1, 2));
  EXPECT_THAT(dw.at("w").data, ElementsAre(10, 20));
}

TEST(StageRunner, NobodyWaitsForAnIgnoredInputOrAnIntegerMask) {
  const SplitStage second = MustSplit(
      R"(
    %x = input : f32[2]
    %ignored = input : f32[2]
    %mask = input : i32[2]
    %w = parameter : f32[2]
    %m = cast %mask (dtype=f32)
    %h = mul %x, %m
    %y = mul %h, %w
    output y = %y)",
      {.inputs = Names::Map({{"x", "x"}, {"rest", Names::List({"ignored", "mask", {}})}})});
  const SplitStage first = MustSplit(
      R"(
    %ids = input : i32[2]
    %table = parameter : f32[2]
    %x = embedding %table, %ids
    %log = log %x
    output x = %x
    output log = %log
    output ids = %ids)",
      {.outputs = Names::Map({{"x", "x"}, {"rest", Names::List({"log", "ids", {}})}}),
       .gradients = second.input_gradients});
  EXPECT_THAT(first.signature.seeds, ElementsAre(::testing::Key("x")));

  StageRunner early(&first, {{"table", Vector({0, 7})}});
  StageRunner late(&second, {{"w", Vector({3, 4})}});
  ASSERT_OK(late.Forward(0, early.Forward(0, One({1, 0})).value()));
  ASSERT_OK_AND_ASSIGN(const Tensors sent, late.BackwardInput(0));
  EXPECT_THAT(sent["x"].leaf().data, ElementsAre(3, 0));
  EXPECT_TRUE(sent["rest"].Leaves().empty());
  EXPECT_THAT(late.BackwardWeight(0).value().at("w").data, ElementsAre(7, 0));
  EXPECT_TRUE(early.BackwardInput(0, sent).value()[0].absent());
  EXPECT_THAT(early.BackwardWeight(0).value().at("table").data, ElementsAre(0, 3));
}

TEST(StageRunner, AnOutputOfWeightsAloneContributes) {
  const SplitStage split = MustSplit(R"(
    %x = input : f32[2]
    %w = parameter : f32[2]
    %y = mul %x, %w
    %penalty = sum_squares %w
    output y = %y
    output penalty = %penalty)");
  StageRunner runner(&split, {{"w", Vector({3, 4})}});
  ASSERT_OK(runner.Forward(0, One({1, 2})));
  ASSERT_OK(runner.BackwardInput(0, Tensors::List({Vector({10, 10}), {}})));
  EXPECT_THAT(runner.BackwardWeight(0).value().at("w").data, ElementsAre(16, 28));
  // With y's gradient absent, only the penalty adds.
  ASSERT_OK(runner.Forward(1, One({1, 2})));
  ASSERT_OK(runner.Backward(1, Tensors()));
  EXPECT_THAT(runner.weight_gradients().at("w").data, ElementsAre(22, 36));
}

TEST(StageRunner, BackwardSeesTheStateAndKeyThatItsForwardSaw) {
  const SplitStage split = MustSplit(R"(
    %x = input : f32[16]
    %scale = state : f32[]
    %weft.random_key = input : i32[3]
    %d = dropout %x, %weft.random_key (dropout=0.5, stream=0)
    %y = mul %d, %scale
    %next = add %scale, %scale
    output y = %y
    update %scale = %next)");
  StageRunner runner(&split, {{"scale", {{}, {3}}}});
  std::vector<Tensors> outputs(2);
  for (const int microbatch : {0, 1}) {
    runner.values()["weft.random_key"] = Vector({1, 2, static_cast<double>(microbatch)});
    ASSERT_OK_AND_ASSIGN(outputs[microbatch],
                         runner.Forward(microbatch, One(std::vector<double>(16, 1))));
  }
  EXPECT_THAT(runner.values().at("scale").data, ElementsAre(12));
  // The stage is linear and x is all ones, so its gradient equals y.
  for (const int microbatch : {0, 1}) {
    EXPECT_EQ(runner.BackwardInput(microbatch).value()[0].leaf().data,
              outputs[microbatch][0].leaf().data);
  }
}

TEST(AddGradients, AddingAnAbsentGradientChangesNothing) {
  const Tensors a = Tensors::List({Vector({1, 2}), Vector({3}), {}, {}});
  const Tensors b = Tensors::List({Vector({10, 20}), {}, Vector({4}), {}});
  ASSERT_OK_AND_ASSIGN(const Tensors sum, AddGradients(a, b));
  EXPECT_THAT(sum[0].leaf().data, ElementsAre(11, 22));
  EXPECT_THAT(sum[1].leaf().data, ElementsAre(3));
  EXPECT_THAT(sum[2].leaf().data, ElementsAre(4));
  EXPECT_TRUE(sum[3].absent());
  EXPECT_THAT(AddGradients({}, a).value()[0].leaf().data, ElementsAre(1, 2));
  EXPECT_THAT(AddGradients(a, One({1, 2})), FailsWith("b has length 1, not 4"));
}

}  // namespace
}  // namespace weft::pipeline
