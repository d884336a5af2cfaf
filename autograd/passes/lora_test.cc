#include "autograd/passes/lora.h"

#include <memory>
#include <string>
#include <vector>

#include "autograd/gradient/optimizer.h"
#include "autograd/passes/narrow_frozen.h"
#include "autograd/passes/precision.h"
#include "autograd/reference/compare.h"
#include "autograd/testing/meaning.h"
#include "autograd/testing/status_matchers.h"
#include "autograd/text/text.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace weft::autograd {
namespace {

// Weights on either side of a product, transposed or not, with several axes, and read both ways.
constexpr std::string_view kEveryKindOfProduct = R"(
mesh [tp=2]
%x = input : f32[5,4]
%heads = parameter : f32[2,3,4]<tp, _, _>
%out = parameter : f32[2,3,4]
%left = parameter : f32[6,5]
%both = parameter : f32[6,7]
%square = parameter : f32[7,7]
%q = matmul %x, %heads (transpose_b=true)
%marked = identity %out
%y = matmul %q, %marked (contract=2)
%z = matmul %left, %y
%code = matmul %both, %z (transpose_a=true)
%back = matmul %both, %code
%again = matmul %back, %both (transpose_a=true)
%turned = transpose %square (permutation=[1,0])
%through = matmul %again, %turned
%direct = matmul %through, %square
%loss = sum_squares %direct
output loss = %loss
)";

// The inputs with which the model itself computes what the adapted one does.
Literals Merged(Literals inputs, const std::vector<Adapter>& adapters, const LoraSpec& spec) {
  for (const Adapter& adapter : adapters) {
    const Literal& a = inputs.at(adapter.a);
    const Literal& b = inputs.at(adapter.b);
    const int64_t ins = a.size() / spec.rank;
    const int64_t outs = b.size() / spec.rank;
    for (int64_t at = 0; at < ins * outs; ++at) {
      const int64_t in = adapter.inputs_first ? at / outs : at % ins;
      const int64_t out = adapter.inputs_first ? at % outs : at / ins;
      for (int64_t k = 0; k < spec.rank; ++k)
        inputs.at(adapter.weight)[at] += spec.scale() * b[out * spec.rank + k] * a[k * ins + in];
    }
  }
  return inputs;
}

TEST(Lora, ComputesWhatTheMergedWeightsDo) {
  for (const LoraSpec& spec :
       {LoraSpec{.rank = 2}, LoraSpec{.rank = 3, .alpha = 5, .rslora = true}}) {
    const std::unique_ptr<Graph> model = MustParse(kEveryKindOfProduct);
    const std::unique_ptr<Graph> adapted = model->Clone();
    ASSERT_OK_AND_ASSIGN(const std::vector<Adapter> adapters, AddAdapters(*adapted, spec));
    ASSERT_EQ(adapters.size(), 5);
    const Literals inputs = RandomInputs(*adapted, 1);
    EXPECT_OK(CheckClose(Interpret(*model, Merged(inputs, adapters, spec)).value(),
                         Interpret(*adapted, inputs).value(), kPassTolerance));
  }
}

// Three experts, one of whose matrices another product reads the other way round.
constexpr std::string_view kLayerOfExperts = R"(
mesh [ep=2, tp=2]
%x = input : f32[5,4]
%weights = input : f32[5,2]
%choices = input : i32[5,2]
%gate = parameter : f32[3,6,4]<ep, tp, _>
%up = parameter : f32[3,6,4]<ep, tp, _>
%down = parameter : f32[3,4,6]<ep, _, tp>
%y = experts %x, %choices, %weights, %gate, %up, %down
%rows = reshape %y (shape=[5,1,4])
%z = grouped_matmul %rows, %down, %choices
output z = %z
)";

TEST(Lora, GivesEachExpertAnAdapterOfItsOwn) {
  const std::unique_ptr<Graph> model = MustParse(kLayerOfExperts);
  const std::unique_ptr<Graph> adapted = model->Clone();
  ASSERT_OK_AND_ASSIGN(const std::vector<Adapter> adapters,
                       AddAdapters(*adapted, {.rank = 2, .alpha = 3, .ranks = {{"gate", 4}}}));
  ASSERT_EQ(adapters.size(), 3);
  EXPECT_EQ(adapters[1].a, "gate.lora_A.stack");
  EXPECT_EQ(adapters[1].scale, 0.75);
  for (const char* factor : {"f32[3,4,4]<ep, _, _>", "f32[3,6,4]<ep, tp, _>",
                             "f32[3,2,6]<ep, _, tp>", "f32[3,4,2]<ep, _, _>"})
    EXPECT_THAT(ToText(*adapted), ::testing::HasSubstr(factor));

  Literals inputs = RandomInputs(*adapted, 1);
  for (int64_t i = 0; i < 10; ++i) inputs.at("choices")[i] = static_cast<double>(i % 3);
  Literals merged = inputs;
  for (const Adapter& adapter : adapters) {
    Literal& weight = merged.at(adapter.weight);
    const int64_t outs = weight.shape()[1];
    const int64_t ins = weight.shape()[2];
    for (int64_t at = 0; at < weight.size(); ++at) {
      const int64_t row = at / ins;
      for (int64_t k = 0; k < adapter.rank; ++k) {
        weight[at] += adapter.scale * inputs.at(adapter.b)[(row * adapter.rank) + k] *
                      inputs.at(adapter.a)[(((row / outs * adapter.rank) + k) * ins) + (at % ins)];
      }
    }
  }
  EXPECT_OK(CheckClose(Interpret(*model, merged).value(), Interpret(*adapted, inputs).value(),
                       kPassTolerance));
}

TEST(Lora, GivesEachSideOfTheMarkToOneFactor) {
  const std::unique_ptr<Graph> graph = MustParse(kEveryKindOfProduct);
  ASSERT_OK(AddAdapters(*graph, {.rank = 8}).status());
  EXPECT_THAT(ToText(*graph), ::testing::HasSubstr("parameter : f32[2,3,8]<tp, _, _>"));
  EXPECT_TRUE(graph->FindInput("heads.lora_A.weight")->layout()->IsReplicated());
  EXPECT_EQ(graph->FindInput("out.lora_A.weight")->shape(), (Shape{8, 2, 3}));
}

TEST(Lora, AStepUpdatesOnlyTheAdapters) {
  const std::unique_ptr<Graph> graph = MustParse(kEveryKindOfProduct);
  ASSERT_OK(AddAdapters(*graph, {.rank = 2, .dropout = 0.5}).status());
  ASSERT_OK(AddTrainingStep(*graph, {.optimizer = Sgd(), .frozen = IsBaseWeight}));
  ASSERT_OK_AND_ASSIGN(const Evaluation step, Interpret(*graph, RandomInputs(*graph, 1)));
  EXPECT_EQ(step.updates.size(), 10);
  EXPECT_FALSE(step.updates.contains("heads"));
}

TEST(Lora, SaysWhatItCannotAdapt) {
  const std::unique_ptr<Graph> graph = MustParse(R"(
%x = input : f32[2,3,4]
%stack = parameter : f32[2,4,4]
%bias = parameter : f32[4]
%y = matmul %x, %stack (batch=1)
%z = add %y, %bias
output z = %z
)");
  const auto only = [](const char* name) {
    return LoraSpec{.targets = [name](const Value& weight) { return weight.name() == name; }};
  };
  EXPECT_THAT(AddAdapters(*graph, only("stack")), FailsWith("a batch of matrices"));
  EXPECT_THAT(AddAdapters(*graph, only("bias")), FailsWith("no product reads it"));
  EXPECT_THAT(AddAdapters(*graph, only("absent")), FailsWith("no weight to adapt"));
  EXPECT_THAT(AddAdapters(*graph, {.rank = 0}), FailsWith("rank must be 1 or more"));
  EXPECT_EQ(graph->inputs().size(), 3);
}

TEST(NarrowFrozen, KeepsTheMeaningAndCastsNoMatrix) {
  for (const DType compute : {DType::kF32, DType::kBF16}) {
    const std::unique_ptr<Graph> graph = MustParse(R"(
%ids = input : i32[3]
%table = parameter : f32[5,4]
%w = parameter : f32[4,4]
%trained = parameter : f32[4,4]
%rows = embedding %table, %ids
%h = matmul %rows, %trained
%turned = transpose %w (permutation=[1,0])
%y = matmul %h, %turned
%logits = matmul %y, %table (transpose_b=true)
%loss = sum_squares %logits
output loss = %loss
)");
    const auto frozen = [](const Value& weight) { return weight.name() != "trained"; };
    ASSERT_OK(AddTrainingStep(*graph, {.frozen = frozen}));
    ASSERT_OK(MixedPrecisionPass({compute}).run(*graph).status());
    const std::unique_ptr<Graph> before = graph->Clone();
    ASSERT_OK(RunPasses({NarrowFrozenPass(frozen)}, *graph, {.verify = true}).status());
    const Literals inputs = RandomInputs(*graph, 1);
    EXPECT_OK(CheckClose(Interpret(*before, inputs).value(), Interpret(*graph, inputs).value(),
                         kPassTolerance));
    for (const char* name : {"table", "w"}) {
      EXPECT_EQ(graph->FindInput(name)->dtype(), DType::kBF16);
      for (const Use& use : graph->FindInput(name)->uses()) EXPECT_FALSE(use.user->Is("cast"));
    }
  }
}

}  // namespace
}  // namespace weft::autograd
