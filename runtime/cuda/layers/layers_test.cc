#include <cmath>
#include <cstdint>
#include <limits>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "autograd/reference/compare.h"
#include "autograd/testing/op_cases.h"
#include "autograd/testing/status_matchers.h"
#include "runtime/cuda/testing/check.h"
#include "runtime/cuda/testing/emulator/hooks.h"

namespace weft::runtime::cuda {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();
constexpr double kF32Tolerance = 1e-5;
constexpr double kBF16Tolerance = 0x1p-7;  // One unit in the last place.

std::unique_ptr<Graph> Parse(std::string text) {
  return autograd::OpCase{"graph", std::move(text)}.Build();
}

class LayersTest : public testing::TestWithParam<DType> {
 protected:
  // In `text`, $T is the type under test, and $R and $W are the sizes.
  static std::unique_ptr<Graph> Build(std::string_view text, int rows = 0, int width = 0) {
    return Parse(absl::StrReplaceAll(
        text,
        {{"$T", DTypeName(GetParam())}, {"$R", absl::StrCat(rows)}, {"$W", absl::StrCat(width)}}));
  }

  // On every rank. Inputs that are not given are random.
  static absl::Status Check(const Graph& graph, Literals inputs = {}, int ranks = 1) {
    inputs.merge(RandomInputs(graph, 1));
    const double tolerance = GetParam() == DType::kF32 ? kF32Tolerance : kBF16Tolerance;
    for (int rank = 0; rank < ranks; ++rank) {
      WEFT_RETURN_IF_ERROR(CheckOnDevice(graph, inputs, tolerance, rank));
    }
    return absl::OkStatus();
  }
};

INSTANTIATE_TEST_SUITE_P(Types, LayersTest, testing::Values(DType::kF32, DType::kBF16),
                         [](const auto& info) { return std::string(DTypeName(info.param)); });

TEST_P(LayersTest, PassesTheSharedCases) {
  for (const std::string_view op : {"rms_norm",
                                    "rms_norm_grad",
                                    "rms_norm_grad_add",
                                    "rms_norm_weight_grad",
                                    "layer_norm",
                                    "layer_norm_grad",
                                    "layer_norm_grad_add",
                                    "layer_norm_weight_grad",
                                    "gelu",
                                    "gelu_grad",
                                    "swiglu",
                                    "swiglu_grad",
                                    "rotary",
                                    "embedding",
                                    "embedding_grad",
                                    "embedding_grad_add",
                                    "softmax",
                                    "softmax_stats",
                                    "softmax_stats_grad",
                                    "dropout",
                                    "random_bits",
                                    "sum_squares",
                                    "total_squares",
                                    "rms_norm_grads",
                                    "layer_norm_grads",
                                    "gelu_grad_and_sum",
                                    "residual_dropout",
                                    "dropout_and_sum",
                                    "softmax_stats_and_grad"}) {
    EXPECT_OK(CheckOpCases({op}, GetParam())) << op;
  }
}

constexpr std::string_view kNorms = R"(
    %x = input : $T[$R,$W]
    %dy = input : $T[$R,$W]
    %more = input : $T[$R,$W]
    %w = input : f32[$W]
    %b = input : f32[$W]
    %y, %mean, %rstd = layer_norm %x, %w, %b (eps=1e-5)
    %dx = layer_norm_grad %dy, %x, %mean, %rstd, %w
    %sum = layer_norm_grad_add %dy, %x, %mean, %rstd, %w, %more
    %dw = layer_norm_weight_grad %dy, %x, %mean, %rstd
    %rms_y, %r = rms_norm %x, %w (eps=1e-5)
    %rms_dx = rms_norm_grad %dy, %x, %r, %w
    %rms_sum = rms_norm_grad_add %dy, %x, %r, %w, %more
    %rms_dw = rms_norm_weight_grad %dy, %x, %r)";

TEST_P(LayersTest, NormsOfAnyWidth) {
  // 1601 and 12296 are more than a block holds in registers, as single elements and as packs.
  for (const int width : {768, 1000, 1601, 4096, 12296}) {
    EXPECT_OK(Check(*Build(kNorms, 2, width))) << width;
  }
}

TEST(Norms, ReadAWideInputAmongNarrowOperands) {
  for (const char* width : {"35", "768", "12296"}) {
    const auto graph = Parse(absl::StrReplaceAll(kNorms, {{"%x = input : $T", "%x = input : f32"},
                                                          {"eps=", "narrow=true, eps="},
                                                          {"$T", "bf16"},
                                                          {"$R", "3"},
                                                          {"$W", width}}));
    EXPECT_OK(CheckOnDevice(*graph, RandomInputs(*graph, 1), kBF16Tolerance, 0)) << width;
  }
}

TEST_P(LayersTest, AllOfANormsGradientsAtOnce) {
  // One block, several with uneven shares of the rows, the widest rows, and no rows.
  for (const auto& [rows, width] : {std::pair(3, 776), {53, 264}, {2, 4096}, {0, 8}}) {
    for (const char* x : {"$T", "f32"}) {
      EXPECT_OK(Check(*Build(absl::StrCat("%x = input : ", x, R"([$R,$W]
          %dy = input : $T[$R,$W]
          %more = input : $T[$R,$W]
          %mean = input : f32[$R]
          %positive = input : f32[$R]
          %w = input : f32[$W]
          %a, %b, %c, %d = layer_norm_grads %dy, %x, %mean, %positive, %w
          %e, %f, %g, %h = layer_norm_grads %dy, %x, %mean, %positive, %w, %more
          %i, %j = rms_norm_grads %dy, %x, %positive, %w, %more)"),
                             rows, width)))
          << rows << " x " << width;
    }
  }
  EXPECT_OK(Check(*Build(R"(
      %x = input : $T[2,8192]
      %positive = input : f32[2]
      %w = input : f32[8192]
      %dx, %dw = rms_norm_grads %x, %x, %positive, %w)")));
}

TEST_P(LayersTest, SumsOfRowsAsTheyAreMade) {
  for (const int width : {35, 264}) {
    EXPECT_OK(Check(*Build(R"(
        mesh [dp=2, cp=2]
        partitioned
        %x = input : $T[3,$R,$W]<dp, cp, _>
        %dy = input : $T[3,$R,$W]<dp, cp, _>
        %stream = input : f32[3,$R,$W]<dp, cp, _>
        %key = input : i32[3]<_>
        %a, %b = gelu_grad_and_sum %dy, %x (row_axes=2) : $T[3,$R,$W]<dp, cp, _>, f32[$W]<_ | sum dp*cp>
        %c, %d = dropout_and_sum %x, %key (dropout=0.3, stream=2, row_axes=2) : $T[3,$R,$W]<dp, cp, _>, f32[$W]<_ | sum dp*cp>
        %e = residual_dropout %x, %key, %stream (dropout=0.3, stream=2) : f32[3,$R,$W]<dp, cp, _>)",
                           71, width),
                    {}, 4))
        << width;
  }
}

TEST_P(LayersTest, LossWithItsGradient) {
  // The last row is too long for shared memory in either type, and the one before in float32.
  for (const int classes : {1, 7, 1001, 50257, 50501}) {
    const auto graph = Build(R"(
        %x = input : $T[$R,$W]
        %targets = input : i32[$R]
        %up = input : f32[$R]
        %down = input : f32[$R]
        %d, %lse, %picked = softmax_stats_and_grad %x, %targets, %up, %down)",
                             3, classes);
    EXPECT_OK(Check(*graph, {{"targets", Literal({3}, {0, -1, classes - 1.0})}})) << classes;
  }
}

TEST_P(LayersTest, SquaresOfMoreTensorsThanOneLaunchTakes) {
  std::string text = "%big = input : $T[70001]\n%none = input : $T[0]\n%few = input : $T[3]\n";
  text += "%total = total_squares %none";
  for (int i = 0; i < 513; ++i) text += i == 7 ? ", %big" : ", %few";
  EXPECT_OK(Check(*Build(text)));
}

TEST_P(LayersTest, NormsOfManyRows) {
  for (const int width : {35, 264}) EXPECT_OK(Check(*Build(kNorms, 131, width))) << width;
  EXPECT_OK(Check(*Build(R"(
      %x = input : $T[1100,8]
      %positive = input : f32[1100]
      %dw = rms_norm_weight_grad %x, %x, %positive)")));
}

TEST_P(LayersTest, Activations) {
  for (const int size : {7, 4096, 9003}) {
    const auto graph = Build(R"(
        %x = input : $T[$W]
        %up = input : $T[$W]
        %dy = input : $T[$W]
        %erf = gelu %x
        %tanh = gelu %x (approximate=true)
        %d_erf = gelu_grad %dy, %x
        %d_tanh = gelu_grad %dy, %x (approximate=true)
        %y = swiglu %x, %up
        %d_gate, %d_up = swiglu_grad %dy, %x, %up)",
                             0, size);
    Literals inputs = RandomInputs(*graph, 2);
    for (int i = 0; i < size; i += 3) inputs["x"][i] *= 4;
    EXPECT_OK(Check(*graph, inputs)) << size;
    // Exponentials overflow.
    inputs["x"][1] = -128;
    inputs["x"][2] = 128;
    EXPECT_OK(Check(*graph, inputs)) << size;
  }
}

TEST_P(LayersTest, RotaryOfSplitPositions) {
  for (const int half : {3, 32}) {
    EXPECT_OK(Check(*Build(R"(
        mesh [cp=2]
        partitioned
        %x = input : $T[3,19,2,3,$W]<_, cp, _, _, _>
        %cos = input : f32[19,$R]<cp, _>
        %sin = input : f32[19,$R]<cp, _>
        %y = rotary %x, %cos, %sin : $T[3,19,2,3,$W]<_, cp, _, _, _>
        %z = rotary %x, %cos, %sin (inverse=true) : $T[3,19,2,3,$W]<_, cp, _, _, _>)",
                           half, 2 * half),
                    {}, 2));
  }
}

// Half are one id, a fifth are another, some are outside the table, and most rows get few or none.
Literal SkewedIds(int tokens, int rows) {
  Literal ids(Window::Whole({tokens}));
  for (int64_t i = 0; i < tokens; ++i) {
    ids[i] = i % 2 == 0 ? 3 : i % 5 < 2 ? rows - 2 : (i * i % (rows + 4)) - 2;
  }
  return ids;
}

TEST_P(LayersTest, EmbeddingOfASplitTable) {
  for (const auto& [tokens, width] :
       {std::pair{1500, 16}, {700, 5}, {700, 1}, {300, 3}, {9, 2056}, {300, 259}}) {
    const auto graph = Build(R"(
        mesh [tp=2]
        partitioned
        %table = input : $T[41,$W]<tp, _>
        %total = input : f32[41,$W]<tp, _>
        %ids = input : i32[$R]<_>
        %dy = input : $T[$R,$W]<_, _>
        %y = embedding %table, %ids : $T[$R,$W]<_, _ | sum tp>
        %a = embedding_grad %dy, %ids (rows=41) : $T[41,$W]<tp, _>
        %b = embedding_grad %dy, %ids (rows=41, wide=true) : f32[41,$W]<tp, _>
        %c = embedding_grad_add %dy, %ids, %total (rows=41, wide=true) : f32[41,$W]<tp, _>)",
                             tokens, width);
    EXPECT_OK(Check(*graph, {{"ids", SkewedIds(tokens, 41)}}, 2)) << width;
  }
}

TEST(Embedding, GradientOfAWholeBatchAndVocabulary) {
  const auto graph = Parse(R"(
      %dy = input : f32[65536,4]
      %ids = input : i32[65536]
      %table = embedding_grad %dy, %ids (rows=50257))");
  Literals inputs = RandomInputs(*graph, 1);
  inputs["ids"] = SkewedIds(65536, 50257);
  // Sums of small integers are exact in any order.
  for (double& term : inputs["dy"].data) term = std::round(8 * term);
  EXPECT_OK(CheckOnDevice(*graph, inputs, 0));
}

TEST_P(LayersTest, LossOfASplitVocabulary) {
  // The shards have 25,129 and 25,128 classes.
  const auto graph = Build(R"(
      mesh [tp=2]
      partitioned
      %x = input : $T[8,50257]<_, tp>
      %targets = input : i32[8]<_>
      %positive = input : f32[8]<_>
      %d_lse = input : f32[8]<_>
      %d_picked = input : f32[8]<_>
      %lse, %picked = softmax_stats %x, %targets : f32[8]<_ | logsumexp tp>, f32[8]<_ | sum tp>
      %dx = softmax_stats_grad %x, %targets, %positive, %d_lse, %d_picked : $T[8,50257]<_, tp>)");
  // In unaligned heads and tails, in the bulk, on either side of the cut, and ignored.
  const Literal targets({8}, {25128, 0, 25127, 8200, 25129, 50256, -1, 40000});
  EXPECT_OK(Check(*graph, {{"targets", targets}}, 2));
}

TEST_P(LayersTest, LossOfRowsAtEveryAlignment) {
  for (const int classes : {1, 3, 9, 1031, 9001}) {
    const auto graph = Build(R"(
        %x = input : $T[8,$W]
        %targets = input : i32[8]
        %d = input : f32[8]
        %p = softmax %x (axis=-1)
        %lse, %picked = softmax_stats %x, %targets
        %dx = softmax_stats_grad %x, %targets, %lse, %d, %picked)",
                             0, classes);
    Literals inputs = RandomInputs(*graph, 3);
    inputs["targets"] = Literal({8}, {0, 0, -1, classes - 1.0, 0, 0, classes - 1.0, 0});
    EXPECT_OK(Check(*graph, inputs)) << classes;
    // Each row's largest logit comes late, and the others would underflow beside some.
    for (int row = 0; row < 8; ++row) inputs["x"][(row * classes) + classes - 1] = row * row * 2;
    EXPECT_OK(Check(*graph, inputs)) << classes;
  }
}

TEST_P(LayersTest, LogitsThatAreNotFinite) {
  const auto graph = Build(R"(
      %x = input : $T[5,2]
      %targets = input : i32[5]
      %lse, %picked = softmax_stats %x, %targets)");
  const Literal x(
      {5, 2}, {kNaN, 1, kInfinity, 1, -kInfinity, -kInfinity, kInfinity, kInfinity, -kInfinity, 2});
  EXPECT_OK(Check(*graph, {{"x", x}, {"targets", Literal({5}, {1, 1, -1, -1, 1})}}));
}

TEST_P(LayersTest, RandomValuesAtAnyWindow) {
  for (const std::string_view layout : {"a, b, _", "_, a, b", "a, _, b", "b, _, a", "_, _, _"}) {
    for (const int width : {2, 37, 96}) {
      const std::string text = absl::StrReplaceAll(R"(
          mesh [a=2, b=2]
          partitioned
          %x = input : $T[3,31,$W]<$L>
          %key = input : i32[3]<_>
          %y = dropout %x, %key (dropout=0.4, stream=3) : $T[3,31,$W]<$L>
          %bits = random_bits %key (shape=[3,31,$W], stream=4) : i32[3,31,$W]<$L>)",
                                                   {{"$L", layout}});
      EXPECT_OK(Check(*Build(text, 0, width), {{"key", Literal({3}, {-7, 12345, 9})}}, 4))
          << layout << " " << width;
    }
  }
}

TEST_P(LayersTest, SumSquares) {
  for (const int size : {0, 5, 4096, 50'003}) {
    EXPECT_OK(Check(*Build("%x = input : $T[$W]\n%y = sum_squares %x", 0, size))) << size;
  }
}

TEST_P(LayersTest, NothingToCombine) {
  EXPECT_OK(Check(*Build(R"(
      %x = input : $T[0,8]
      %mean = input : f32[0]
      %ids = input : i32[0]
      %none = input : $T[4,0]
      %targets = input : i32[4]
      %y, %center, %rstd = layer_norm %none, %mean, %mean (eps=1e-5)
      %dw = layer_norm_weight_grad %x, %x, %mean, %mean
      %table = embedding_grad %x, %ids (rows=3)
      %zeros = embedding %x, %targets
      %lse, %picked = softmax_stats %none, %targets)")));
}

// An update of more tensors than one launch takes: some empty, most tiny, one of several blocks.
std::unique_ptr<Graph> LongUpdate(std::string_view call, int lists, std::string_view attributes,
                                  bool narrow_copies = false) {
  constexpr int kTensors = 150;
  std::string inputs = "%lr = input : f32[]\n%scale = input : f32[]\n%step = input : i32[]\n";
  std::string operands;
  std::string results;
  for (int list = 0; list < lists; ++list) {
    for (int i = 0; i < kTensors; ++i) {
      const std::string name = absl::StrCat(list > 2 ? "%positive" : "%any", list, "_", i);
      absl::StrAppend(&inputs, name, " = input : f32[", i == 70 ? 20'003 : i % 11, "]\n");
      absl::StrAppend(&operands, ", ", name);
      if (list != 1) absl::StrAppend(&results, results.empty() ? "" : ", ", name, "_new");
    }
  }
  for (int i = 0; narrow_copies && i < kTensors; ++i) absl::StrAppend(&results, ", %narrow", i);
  return Parse(absl::StrCat(inputs, results, " = ", call, operands, " (", attributes,
                            narrow_copies ? ", narrow_copies=true)" : ")"));
}

TEST(Updates, PassTheSharedCases) { EXPECT_OK(CheckOpCases({"sgd", "adamw"}, DType::kF32)); }

TEST(Updates, TakeLongListsAndSkipOnNaN) {
  const std::string adamw = "beta1=0.9, beta2=0.999, eps=1e-8, weight_decay=0.1";
  for (const auto& graph : {LongUpdate("sgd %lr, %scale", 2, "weight_decay=0.1"),
                            LongUpdate("adamw %lr, %scale, %step", 4, adamw),
                            LongUpdate("adamw %lr, %scale, %step", 5, adamw + ", amsgrad=true")}) {
    Literals inputs = RandomInputs(*graph, 4);
    inputs["lr"][0] = 0.03125;
    EXPECT_OK(CheckOnDevice(*graph, inputs, kF32Tolerance));
    inputs["scale"][0] = kNaN;
    EXPECT_OK(CheckOnDevice(*graph, inputs, 0));
  }
}

TEST(Updates, WriteNarrowCopiesEvenIfSkipped) {
  for (const auto& graph :
       {LongUpdate("sgd %lr, %scale", 2, "weight_decay=0.1", /*narrow_copies=*/true),
        LongUpdate("adamw %lr, %scale, %step", 4, "beta1=0.9, beta2=0.999, eps=1e-8",
                   /*narrow_copies=*/true)}) {
    Literals inputs = RandomInputs(*graph, 4);
    EXPECT_OK(CheckOnDevice(*graph, inputs, kBF16Tolerance));
    inputs["scale"][0] = kNaN;
    EXPECT_OK(CheckOnDevice(*graph, inputs, 0));
  }
}

TEST(Barriers, AColumnSumIsWrongWithoutItsOwn) {
  const auto graph = Parse(R"(
      %x = input : f32[200,256]
      %positive = input : f32[200]
      %dw = rms_norm_weight_grad %x, %x, %positive)");
  emulator::ResetHooks();
  ASSERT_OK(CheckOnDevice(*graph, RandomInputs(*graph, 1), kF32Tolerance));
  const std::vector<std::string> sites = emulator::BarrierSites();
  ASSERT_THAT(sites, testing::ElementsAre(testing::HasSubstr("column_sums.cuh")));
  emulator::SkipBarrier(sites[0]);
  EXPECT_THAT(CheckOnDevice(*graph, RandomInputs(*graph, 2), kF32Tolerance),
              FailsWith("result 0 %dw"));
  emulator::ResetHooks();
}

}  // namespace
}  // namespace weft::runtime::cuda
