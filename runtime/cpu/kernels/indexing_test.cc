#include "autograd/testing/indexing_cases.h"
#include "autograd/testing/op_cases.h"
#include "autograd/testing/status_matchers.h"
#include "runtime/testing/thread_ranks.h"

namespace weft::runtime {
namespace {

TEST(Indexing, MatchesTheInterpreterOnLargeTensors) {
  for (const DType dtype : {DType::kF32, DType::kBF16, DType::kI32}) {
    const auto [graph, inputs] = autograd::LargeIndexingCase(dtype);
    for (const int threads : {1, 3}) {
      EXPECT_OK(
          CheckAgainstInterpreter(*graph, inputs, threads, dtype == DType::kBF16 ? 0x1p-8 : 0))
          << DTypeName(dtype);
    }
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
  EXPECT_OK(CheckAgainstInterpreter(*graph, RandomInputs(*graph, 1), 1));
}

TEST(IntegerDivision, NeverTraps) {
  const auto graph = autograd::OpCase{"graph", R"(
      %a = constant (values=[-2147483648,-7,0,7,2147483647], shape=[5,1], dtype=i32)
      %b = constant (values=[-2147483648,-2,-1,0,2], shape=[5], dtype=i32)
      %q = quotient %a, %b)"}
                         .Build();
  EXPECT_OK(CheckAgainstInterpreter(*graph, {}, 1, 0));
}

}  // namespace
}  // namespace weft::runtime
