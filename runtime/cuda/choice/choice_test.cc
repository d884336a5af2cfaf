#include <string>
#include <vector>

#include "absl/strings/substitute.h"
#include "autograd/passes/fuse.h"
#include "autograd/testing/op_cases.h"
#include "autograd/testing/status_matchers.h"
#include "autograd/text/text.h"
#include "runtime/cuda/choice/fusion_choice.h"
#include "runtime/cuda/choice/kernel_choice.h"
#include "runtime/cuda/choice/launches.h"

namespace weft::runtime::cuda {
namespace {

using ::testing::ElementsAre;
using ::testing::FieldsAre;
using ::testing::HasSubstr;

// For the last node of a graph.
KernelChoice ChoiceFor(const std::string& text, const GpuTraits& gpu = {}) {
  return ChooseKernel(ParseGraph(text).value()->nodes().back(), gpu);
}

std::string AttentionIn(const std::string& dtype, const std::string& attributes = "") {
  return "%q = input : " + dtype + "[1,16,2,1,8]\n%k = input : " + dtype + R"([1,16,2,8]
      %positions = iota (size=16)
      %out, %lse = attention %q, %k, %k, %positions (scale=1.0)" +
         attributes + ")";
}

std::string ProductOf(const std::string& a, const std::string& b) {
  return "%a = input : " + a + "\n%b = input : " + b + "\n%c = matmul %a, %b";
}

TEST(ChooseKernel, AttentionDependsOnTheTypeAndTheGpu) {
  EXPECT_THAT(ChoiceFor(AttentionIn("bf16")), FieldsAre("cudnn", "", 0));
  EXPECT_THAT(ChoiceFor(AttentionIn("f32")), FieldsAre("tiled", "it is in float32", 0));
  EXPECT_THAT(ChoiceFor(AttentionIn("bf16"), {.has_cudnn = false}),
              FieldsAre("tensor_tiles", "cuDNN is not installed", 0));
  EXPECT_THAT(ChoiceFor(AttentionIn("bf16", ", window=4")),
              FieldsAre("tensor_tiles", "its mask is not plainly causal", 0));
  EXPECT_THAT(ChoiceFor(AttentionIn("bf16", ", soft_cap=30")),
              FieldsAre("tensor_tiles", HasSubstr("soft cap"), 0));
}

TEST(ChooseKernel, OnlyALargeProductIsPadded) {
  EXPECT_THAT(ChoiceFor(ProductOf("bf16[8,8]", "bf16[8,8]")), FieldsAre("cublaslt", "", 0));
  EXPECT_THAT(ChoiceFor(ProductOf("bf16[8,8]", "bf16[8,7]")),
              FieldsAre("cublaslt", HasSubstr("16 bytes"), 0));
  EXPECT_THAT(ChoiceFor(ProductOf("bf16[1024,1024]", "bf16[1024,1023]")),
              FieldsAre("cublaslt", "", 2 * 1024 * 1024 * 2));
  EXPECT_THAT(ChoiceFor(ProductOf("f32[1024,1024]", "f32[1024,1023]")),
              FieldsAre("cublaslt", "it is in float32", 0));
}

// A quarter of a layer of 8 experts, of which each token picks 2.
std::string ExpertsIn(const std::string& dtype, int hidden) {
  return absl::Substitute(R"(
      mesh [ep=4]
      partitioned
      %x = input : $0[64,32]<_, _>
      %choices = input : i32[64,2]<_, _>
      %weights = input : f32[64,2]<_, _>
      %up = input : $0[8,$1,32]<ep, _, _>
      %down = input : $0[8,32,$1]<ep, _, _>
      %y = experts %x, %choices, %weights, %up, %up, %down : $0[64,32]<_, _ | sum ep>)",
                          dtype, hidden);
}

TEST(ChooseKernel, ExpertsNeedAlignedBFloat16ForTheTensorCores) {
  EXPECT_THAT(ChoiceFor(ExpertsIn("bf16", 16)), FieldsAre("grouped_tiles", "", 0));
  EXPECT_THAT(ChoiceFor(ExpertsIn("bf16", 12)),
              FieldsAre("grouped_tiles", HasSubstr("16 bytes"), 0));
  EXPECT_THAT(ChoiceFor(ExpertsIn("f32", 16)), FieldsAre("grouped_tiles", "it is in float32", 0));
}

// The rank expects 32 rows and has room for 64, but may get 128.
TEST(LaunchesOf, ExpertsPayForEvenRowsAndForEmptyRounds) {
  const auto graph = ParseGraph(ExpertsIn("bf16", 16)).value();
  const Node& node = graph->nodes().back();
  constexpr int kRows = 32 * 2;  // In bytes for each lane.
  EXPECT_THAT(LaunchesOf(node, ChooseKernel(node, {})),
              ElementsAre(FieldsAre("", 2, 3 * 2 * 16 * 32 * 2 + kRows * (2 * 32 + 3 * 16), true),
                          FieldsAre("sort choices", 3, 5 * 128 * 4, false),
                          FieldsAre("experts' activation", 1, kRows * 3 * 16, false),
                          FieldsAre("sum rows by token", 1, kRows * 32 + 64 * 32 * 2, false),
                          FieldsAre("empty rounds of experts", 4, 0, false)));
}

// The ops that are left after "fuse".
std::vector<std::string> FusedOps(const std::string& body) {
  const auto graph = autograd::OpCase{"graph", R"(
      %x = input : bf16[64,32]
      %w = input : bf16[32,32]
      %bias = input : bf16[32]
      %stream = input : f32[64,32]
      )" + body}
                         .Build();
  EXPECT_OK(autograd::FusePass(GpuFusionTarget()).run(*graph).status());
  std::vector<std::string> ops;
  for (const Node& node : graph->nodes()) ops.push_back(node.op().name);
  return ops;
}

TEST(GpuFusionTarget, AProductTakesItsBiasAndAResidualOrGelu) {
  const std::string biased = "%p = matmul %x, %w\n%y = add %p, %bias\n";
  EXPECT_THAT(FusedOps(biased + "%wide = cast %y (dtype=f32)\n%z = add %stream, %wide"),
              ElementsAre("product_fusion"));
  EXPECT_THAT(FusedOps(biased + "%z = gelu %y (approximate=true)\noutput y = %y"),
              ElementsAre("product_fusion"));
  EXPECT_THAT(FusedOps(biased + "%z = gelu %y"), ElementsAre("matmul_add", "gelu"));
  EXPECT_THAT(FusedOps(biased + "%z = tanh %y\n%square = mul %z, %z"),
              ElementsAre("matmul_add", "fusion"));
  EXPECT_THAT(FusedOps("%q = matmul %x, %w\n%k = matmul %x, %w"), ElementsAre("matmul", "matmul"));
}

TEST(GpuFusionTarget, OpsWithTheirOwnKernelsStayOffTapes) {
  EXPECT_THAT(FusedOps("%y = neg %x\n%z = gelu %y (approximate=true)\n%s = swiglu %z, %x"),
              ElementsAre("neg", "gelu", "swiglu"));
}

TEST(ChooseKernel, AnOpWithoutRulesHasThePlainKernel) {
  EXPECT_THAT(ChoiceFor("%x = input : f32[2]\n%y = sin %x"), FieldsAre(kPlainKernel, "", 0));
}

}  // namespace
}  // namespace weft::runtime::cuda
