#include <array>
#include <string_view>

#include "autograd/testing/op_cases.h"
#include "autograd/testing/status_matchers.h"
#include "runtime/cuda/testing/check.h"
#include "runtime/cuda/testing/cudnn_stand_in.h"

namespace weft::runtime::cuda {
namespace {

using Fault = FakeCudnn::Fault;

constexpr auto kConvolutionOps = std::to_array<std::string_view>(
    {"convolution", "convolution_input_grad", "convolution_weight_grad"});

class SpatialKernels : public testing::TestWithParam<DType> {
 protected:
  void SetUp() override { TheFakeCudnn().runs = 0; }
  void TearDown() override { TheFakeCudnn().fault = Fault::kNone; }
};

TEST_P(SpatialKernels, ConvolutionGoesToCudnn) {
  EXPECT_OK(CheckOpCases(kConvolutionOps, GetParam()));
  EXPECT_GT(TheFakeCudnn().runs, 0);
}

TEST_P(SpatialKernels, ConvolutionDoesWithoutCudnn) {
  for (const Fault fault : {Fault::kMissing, Fault::kGreedy}) {
    TheFakeCudnn().fault = fault;
    EXPECT_OK(CheckOpCases(kConvolutionOps, GetParam()));
  }
  EXPECT_EQ(TheFakeCudnn().runs, 0);
}

TEST_P(SpatialKernels, PoolingAndBatchNormPassTheOpCases) {
  EXPECT_OK(CheckOpCases({"max_pool", "max_pool_grad", "resample", "batch_norm_squares",
                          "batch_norm_apply", "batch_norm_products", "batch_norm_grad"},
                         GetParam()));
}

INSTANTIATE_TEST_SUITE_P(Types, SpatialKernels, testing::Values(DType::kF32, DType::kBF16));

TEST(GpuConvolution, TakesWideResultsAndEmptyShards) {
  const auto graph = autograd::OpCase{"graph", R"(
      %x = input : bf16[2,9,4]
      %w = input : bf16[4,4,3]
      %none = input : bf16[0,9,4]
      %y = convolution %x, %w (padding=[1], wide=true)
      %dw = convolution_weight_grad %x, %x (padding=[1], size=[3], wide=true)
      %zeros = convolution_weight_grad %none, %none (padding=[1], size=[3]))"}
                         .Build();
  // cuDNN rounds the weight's gradient once.
  EXPECT_OK(CheckOnDevice(*graph, RandomInputs(*graph, 1), 0x1p-8));
}

}  // namespace
}  // namespace weft::runtime::cuda
