#include "autograd/testing/indexing_cases.h"
#include "autograd/testing/op_cases.h"
#include "autograd/testing/status_matchers.h"
#include "runtime/cuda/testing/check.h"

namespace weft::runtime::cuda {
namespace {

TEST(Indexing, MatchesTheInterpreterOnLargeTensors) {
  for (const DType dtype : {DType::kF32, DType::kBF16, DType::kI32}) {
    const auto [graph, inputs] = autograd::LargeIndexingCase(dtype);
    EXPECT_OK(CheckOnDevice(*graph, inputs, dtype == DType::kBF16 ? 0x1p-8 : 0))
        << DTypeName(dtype);
  }
}

TEST(Indexing, TakesAShardOfTheIndexedAxis) {
  const auto graph = autograd::OpCase{"graph", R"(
      mesh [tp=2]
      partitioned
      %x = input : f32[3,5]<_, tp>
      %updates = input : f32[3,7]<_, _>
      %indices = input : i32[3,7]<_, _>
      %a = gather %x, %indices (axis=1) : f32[3,7]<_, _ | sum tp>
      %b = scatter %updates, %indices (axis=1, shape=[3,5]) : f32[3,5]<_, tp>)"}
                         .Build();
  for (const int rank : {0, 1})
    EXPECT_OK(CheckOnDevice(*graph, RandomInputs(*graph, 1), 1e-6, rank));
}

}  // namespace
}  // namespace weft::runtime::cuda
