#include "pipeline/backward/split.h"

#include <string>
#include <vector>

#include "autograd/ir/builder.h"
#include "autograd/ops/ops.h"
#include "autograd/reference/interpreter.h"
#include "autograd/testing/meaning.h"
#include "autograd/testing/status_matchers.h"
#include "autograd/text/text.h"

namespace weft::pipeline {
namespace {

using autograd::CountNodes;
using autograd::MustParse;
using ::testing::ElementsAre;
using ::testing::IsEmpty;
using Names = Nest<std::string>;
using Seeds = Nest<Seed>;
using Strings = std::vector<std::string>;

Strings NamesOf(const std::vector<Port>& ports) {
  Strings names;
  names.reserve(ports.size());
  for (const Port& port : ports) names.push_back(port.name);
  return names;
}

std::vector<Strings> GroupsOf(const SplitStage& split) {
  std::vector<Strings> groups;
  groups.reserve(split.groups.size());
  for (const ParameterGroup& group : split.groups) groups.push_back(group.parameters);
  return groups;
}

constexpr std::string_view kTwoLayers = R"(
  %x = input : f32[4,2]
  %up = parameter : f32[2,8]
  %down = parameter : f32[8,2]
  %h = matmul %x, %up
  %g = gelu %h
  %y = matmul %g, %down
  output y = %y)";

TEST(SplitBackward, ReportsWhatCrosses) {
  ASSERT_OK_AND_ASSIGN(const SplitStage split, SplitBackward(*MustParse(kTwoLayers)));
  EXPECT_THAT(NamesOf(split.forward_to_input), ElementsAre("weft.saved.h"));
  EXPECT_THAT(NamesOf(split.forward_to_weight), ElementsAre("weft.saved.x", "weft.saved.g"));
  EXPECT_THAT(NamesOf(split.input_to_weight),
              ElementsAre("weft.output_grad.y", "weft.saved.gelu_grad"));
  ASSERT_THAT(GroupsOf(split), ElementsAre(Strings{"up"}, Strings{"down"}));
  EXPECT_THAT(NamesOf(split.groups[0].from_forward), ElementsAre("weft.saved.x"));
  EXPECT_THAT(NamesOf(split.groups[0].from_input), ElementsAre("weft.saved.gelu_grad"));
  EXPECT_THAT(NamesOf(split.groups[1].from_forward), ElementsAre("weft.saved.g"));
  EXPECT_THAT(NamesOf(split.groups[1].from_input), ElementsAre("weft.output_grad.y"));
  EXPECT_EQ(CountNodes(*split.forward, "matmul"), 2);
  EXPECT_EQ(CountNodes(*split.backward_input, "matmul"), 2);
  EXPECT_EQ(CountNodes(*split.backward_weight, "matmul"), 2);
  EXPECT_EQ(CountNodes(*split.backward, "matmul"), 4);
  EXPECT_EQ(split.backward_weight->FindInput("up"), nullptr);
}

TEST(SplitBackward, GraphsRunAloneByTheirNames) {
  ASSERT_OK_AND_ASSIGN(const SplitStage split, SplitBackward(*MustParse(R"(
    %x = input : f32[2]
    %w = parameter : f32[2]
    %y = mul %x, %w
    output y = %y)")));
  Literals values = {{"x", {{2}, {1, 2}}},
                     {"w", {{2}, {3, 4}}},
                     {"weft.output_grad.y", {{2}, {5, 6}}},
                     {"weft.weight_grad.w", {{2}, {100, 200}}}};
  values.merge(Interpret(*split.forward, values).value().outputs);
  ASSERT_OK_AND_ASSIGN(Evaluation i, Interpret(*split.backward_input, values));
  EXPECT_THAT(i.outputs["weft.input_grad.x"].data, ElementsAre(15, 24));
  ASSERT_OK_AND_ASSIGN(Evaluation w, Interpret(*split.backward_weight, values));
  EXPECT_THAT(w.updates["weft.weight_grad.w"].data, ElementsAre(105, 212));
}

TEST(SplitBackward, AWeightThatBridgesTwoGroupsMergesThem) {
  ASSERT_OK_AND_ASSIGN(const SplitStage split, SplitBackward(*MustParse(R"(
    %x = input : f32[2,3]
    %a = parameter : f32[3]
    %b = parameter : f32[3]
    %apart = parameter : f32[3]
    %bridge = parameter : f32[3]
    %unused = parameter : f32[3]
    %h, %m1, %r1 = layer_norm %x, %a, %bridge (eps=0.1)
    %g = mul %h, %apart
    %y, %m2, %r2 = layer_norm %g, %b, %bridge (eps=0.1)
    output y = %y)")));
  EXPECT_THAT(GroupsOf(split), ElementsAre(Strings{"a", "b", "bridge"}, Strings{"apart"}));
}

TEST(SplitBackward, WithNoDifferentiableInputEverythingIsDeferred) {
  const StageSpec spec = {.frozen = [](const Value& value) { return value.name() == "x"; }};
  ASSERT_OK_AND_ASSIGN(const SplitStage split, SplitBackward(*MustParse(kTwoLayers), spec));
  EXPECT_THAT(split.backward_input->nodes(), IsEmpty());
  EXPECT_THAT(split.forward_to_input, IsEmpty());
  EXPECT_THAT(NamesOf(split.input_to_weight), ElementsAre("weft.output_grad.y"));
  EXPECT_EQ(CountNodes(*split.backward_weight, "matmul"), 3);
  EXPECT_THAT(GroupsOf(split), ElementsAre(Strings{"up", "down"}));
  EXPECT_TRUE(split.input_gradients[0].absent());
}

TEST(SplitBackward, AWhollyFrozenStageSavesAndAwaitsNothing) {
  ASSERT_OK_AND_ASSIGN(
      const SplitStage split,
      SplitBackward(*MustParse(kTwoLayers), {.frozen = [](const Value&) { return true; }}));
  EXPECT_EQ(split.forward->outputs().size(), 1);
  EXPECT_THAT(split.backward->inputs(), IsEmpty());
  EXPECT_THAT(split.signature.seeds, IsEmpty());
  EXPECT_THAT(split.groups, IsEmpty());
}

TEST(SplitBackward, ALoopsProductsAreNotComputedAgain) {
  using State = absl::Span<const Tensor>;
  Graph stage;
  Builder builder(&stage);
  const std::vector<Tensor> state = While(
      {builder.Input("n", I32({})), builder.Input("x", F32({4, 3})),
       builder.Parameter("w", F32({3, 3}))},
      3, [](State s) { return Less(ScalarLike(s[0], 0), s[0]); },
      [](State s) { return std::vector{s[0] - 1, Tanh(MatMul(s[1], s[2])), s[2]}; });
  builder.Output("y", state[1]);
  ASSERT_OK_AND_ASSIGN(const SplitStage split, SplitBackward(stage));
  EXPECT_EQ(CountNodes(*split.forward, "while"), 0);
  EXPECT_EQ(CountNodes(*split.forward, "matmul"), 3);
  EXPECT_EQ(CountNodes(*split.backward_input, "matmul"), 3);
  EXPECT_EQ(CountNodes(*split.backward_weight, "matmul"), 3);
}

TEST(SplitBackward, AFusedOpStaysWholeUnlessItMixesGradients) {
  const auto stage = MustParse(R"(
    %x = input : f32[3]
    %w = parameter : f32[3]
    %h = swiglu %x, %w
    %y = swiglu %h, %x
    output y = %y)");
  ASSERT_OK_AND_ASSIGN(const SplitStage split, SplitBackward(*stage));
  EXPECT_EQ(CountNodes(*split.forward, "swiglu"), 1);
  EXPECT_EQ(CountNodes(*split.backward_input, "swiglu_grad"), 1);
  EXPECT_EQ(CountNodes(*split.backward_weight, "mul"), 1);
}

TEST(SplitBackward, MarksStateAndTheRandomKeySurvive) {
  const auto stage = MustParse(R"(
    mesh [dp=2, tp=2]
    %x = input : f32[4,2]<dp, _>
    %w = parameter : f32[2,6]<_, tp>
    %scale = state : f32[6]<tp>
    %weft.random_key = input : i32[3]
    %h = matmul %x, %w : f32[4,6]<dp, tp>
    %d = dropout %h, %weft.random_key (dropout=0.5, stream=0)
    %t = tanh %d : f32[4,6]<dp, _>
    %y = mul %t, %scale : f32[4,6]<_, tp>
    output y = %y)");
  ASSERT_OK_AND_ASSIGN(const SplitStage split, SplitBackward(*stage));
  const auto mark = [](const Value* value) {
    return value != nullptr && value->layout() ? value->layout()->ToString() : "none";
  };
  EXPECT_EQ(mark(split.forward->FindInput("x")), "<dp, _>");
  EXPECT_EQ(mark(split.forward->FindOutput("y")), "<_, tp>");
  for (const Graph* graph : {split.backward_input.get(), split.backward.get()}) {
    EXPECT_EQ(graph->mesh(), stage->mesh());
    EXPECT_EQ(mark(graph->FindInput("w")), "<_, tp>");
    EXPECT_EQ(mark(graph->FindInput("weft.saved.t")), "<dp, _>");
    EXPECT_EQ(mark(graph->FindInput("weft.output_grad.y")), "<_, tp>");
    EXPECT_EQ(mark(graph->FindOutput("weft.input_grad.x")), "<dp, _>");
    ASSERT_EQ(mark(graph->FindInput("scale")), "<tp>");
    EXPECT_EQ(graph->FindInput("scale")->kind(), ValueKind::kState);
    EXPECT_NE(graph->FindInput(Builder::kRandomKey), nullptr);
    EXPECT_OK(ParseGraph(ToText(*graph)));
  }
  EXPECT_EQ(mark(split.backward_weight->FindInput("weft.weight_grad.w")), "<_, tp>");
}

constexpr std::string_view kThreeOutputs = R"(
  %x = input : f32[2]
  %a = sin %x
  %b = cos %x
  %n = cast %x (dtype=i32)
  output a = %a
  output b = %b
  output n = %n)";

TEST(SplitBackward, OutputsCanBeNamedByIndex) {
  ASSERT_OK_AND_ASSIGN(
      const SplitStage split,
      SplitBackward(*MustParse(kThreeOutputs), {.outputs_with_gradients = std::vector{1, 2}}));
  EXPECT_THAT(split.signature.seeds, ElementsAre(::testing::Key("b")));
}

TEST(SplitBackward, AMismatchShowsOutputsGradientsAndInputs) {
  const auto stage = MustParse(kThreeOutputs);
  const auto split = [&](const Seeds& gradients) {
    const Names outputs = Names::List({"a", Names::Map({{"b", "b"}, {"n", "n"}}), {}});
    return SplitBackward(*stage, {.outputs = outputs, .gradients = gradients}).status();
  };
  const Seeds two = F32({2});
  EXPECT_EQ(split(Seeds::List({two, Ones()})).message(),
            "the gradients do not match the outputs: gradients has length 2, not 3\n"
            "  outputs:   [a f32[2], {b: b f32[2], n: n i32[2]}, none]\n"
            "  gradients: [f32[2], ones]\n"
            "  inputs:    [x f32[2]]");
  EXPECT_THAT(split(Seeds::List({two, Seeds::Map({{"b", two}, {"m", {}}}), {}})),
              FailsWith("gradients[1] has other keys"));
  EXPECT_THAT(split(Seeds::List({two, two, {}})), FailsWith("gradients[1] is a tensor, not a map"));
  EXPECT_THAT(split(Seeds::List({two, Seeds::Map({{"b", I32({2})}, {"n", {}}}), {}})),
              FailsWith("gradients[1].b: it is i32[2], not f32[2]"));
  // A container without a gradient, an integer and a non-tensor are skipped.
  EXPECT_OK(split(Seeds::List({two, {}, two})));
  EXPECT_OK(split(Seeds::List({{}, Seeds::Map({{"b", two}, {"n", two}}), {}})));
}

TEST(SplitBackward, RefusesASpecThatDoesNotFitTheGraph) {
  const auto stage = MustParse(kTwoLayers);
  const auto split = [&](const StageSpec& spec) { return SplitBackward(*stage, spec).status(); };
  EXPECT_THAT(split({.inputs = Names::List({"x", "up"})}), FailsWith("no input named up"));
  EXPECT_THAT(split({.inputs = Names::List({})}), FailsWith("input x is missing from []"));
  EXPECT_THAT(split({.outputs = Names("z")}), FailsWith("no output named z"));
  EXPECT_THAT(split({.outputs = Names::List({"y", "y"})}), FailsWith("y is listed twice"));
  EXPECT_THAT(split({.outputs_with_gradients = std::vector{1}}), FailsWith("no output 1"));
  EXPECT_THAT(split({.outputs = Names("y"), .outputs_with_gradients = std::vector{0}}),
              FailsWith("only a list"));
  stage->set_partitioned(true);
  EXPECT_THAT(split({}), FailsWith("before it is partitioned"));
}

}  // namespace
}  // namespace weft::pipeline
