#include <limits>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "autograd/testing/op_cases.h"
#include "autograd/testing/status_matchers.h"
#include "runtime/cuda/kernel.h"
#include "runtime/cuda/testing/check.h"

namespace weft::runtime::cuda {
namespace {

// clang-format off
const std::vector<std::string_view> kOps = {
    "cast", "neg", "abs", "reciprocal", "sqrt", "rsqrt", "exp", "log", "sin", "cos", "tanh",
    "sigmoid", "erf", "add", "sub", "mul", "div", "pow", "maximum", "minimum", "log_add_exp",
    "equal", "less", "less_equal", "and", "not", "where", "dropout_keeps",
    "expm1", "log1p", "floor", "fmod", "atan2", "quotient", "bit_and",
    "gather", "scatter", "cumsum", "argsort",
    "transpose", "broadcast", "slice", "slice_scatter", "concat", "split",
    "reduce_sum", "reduce_max", "reduce_min", "reduce_logsumexp", "constant", "iota",
    "foreach_neg", "foreach_reciprocal", "foreach_sqrt", "foreach_add", "foreach_sub",
    "foreach_mul", "foreach_div", "foreach_add_scalar", "foreach_sub_scalar", "foreach_mul_scalar",
    "foreach_div_scalar", "foreach_addcmul", "foreach_addcdiv", "foreach_scalar_pow"};
// clang-format on

TEST(GeneralOps, MatchTheSharedCases) {
  EXPECT_OK(CheckOpCases(kOps, DType::kF32));
  EXPECT_OK(CheckOpCases(kOps, DType::kBF16));
}

// Checks graphs in which T stands for each float type in turn.
class GeneralOpsTest : public testing::TestWithParam<DType> {
 protected:
  static absl::Status Check(std::string_view text, const Literals& given = {}, int rank = 0) {
    const auto graph =
        autograd::OpCase{"graph", absl::StrReplaceAll(text, {{"T", DTypeName(GetParam())}})}
            .Build();
    const double tolerance = GetParam() == DType::kF32 ? 1e-5 : 0x1p-7;
    return CheckOnDevice(*graph, given.empty() ? RandomInputs(*graph, 1) : given, tolerance, rank);
  }
};

TEST_P(GeneralOpsTest, ArithmeticInPacksAndOut) {
  for (const int width : {1, 7, 264, 261}) {
    EXPECT_OK(Check(absl::StrReplaceAll(R"(
        %x = input : T[3,5,W]
        %y = input : T[3,5,W]
        %row = input : T[W]
        %column = input : T[5,1]
        %plane = input : T[3,1,W]
        %s = input : T[]
        %sum = add %x, %y
        %biased = add %x, %row
        %scaled = mul %s, %x
        %outer = sub %column, %plane
        %ratio = div %plane, %x
        %less = less %column, %row
        %chosen = where %less, %x, %s
        %narrow = cast %x (dtype=bf16)
        %wide = cast %x (dtype=f32))",
                                        {{"W", absl::StrCat(width)}})))
        << width;
  }
}

TEST_P(GeneralOpsTest, IntegersAndBools) {
  EXPECT_OK(Check(R"(
      %a = input : i32[9,37]
      %b = input : i32[37]
      %p = input : bool[9,37]
      %low = minimum %a, %b
      %high = maximum %a, %b
      %gap = sub %a, %b
      %size = abs %gap
      %less = less %a, %b
      %most = less_equal %a, %b
      %same = equal %p, %less
      %i = where %p, %a, %b
      %q = where %p, %less, %most
      %kept = dropout_keeps %a, %b (dropout=0.4)
      %count = cast %p (dtype=i32)
      %mask = cast %p (dtype=T)
      %real = cast %gap (dtype=T)
      %truth = cast %gap (dtype=bool))"));
}

TEST_P(GeneralOpsTest, CopiesInEveryWordSize) {
  EXPECT_OK(Check(R"(
      %x = input : T[3,10,48]
      %bits = input : bool[30,7]
      %column = input : T[10,1]
      %swapped = transpose %x (permutation=[0,2,1])
      %heads = transpose %x (permutation=[1,0,2])
      %flipped = transpose %bits (permutation=[1,0])
      %spread = broadcast %column (shape=[3,10,48])
      %stacked = broadcast %x (shape=[2,3,10,48])
      %odd = slice %x (axis=2, begin=3, end=47, step=2)
      %shifted = slice %x (axis=2, begin=1, end=17)
      %back = slice_scatter %x, %odd (axis=2, begin=0, end=44, step=2)
      %a, %b, %c, %d, %e, %f = split %x (axis=2, sizes=[16,4,2,1,0,25])
      %joined = concat %d, %a, %e, %f, %c, %b (axis=2)
      %longer = concat %x, %back (axis=0))"));
}

TEST_P(GeneralOpsTest, ReductionsOverAnyAxes) {
  for (const int width : {40, 37}) {
    EXPECT_OK(Check(absl::StrReplaceAll(R"(
        %x = input : T[41,15,W]
        %i = input : i32[41,15,W]
        %all = reduce_sum %x (axes=[0,1,2])
        %bias = reduce_sum %x (axes=[0,1])
        %leading = reduce_sum %x (axes=[0])
        %middle = reduce_sum %x (axes=[1])
        %outer = reduce_sum %x (axes=[0,2])
        %rows = reduce_sum %x (axes=[1,2])
        %short = reduce_sum %x (axes=[2])
        %columns = reduce_max %x (axes=[0,1])
        %lowest = reduce_min %x (axes=[0,1,2])
        %row_lse = reduce_logsumexp %x (axes=[1,2])
        %column_lse = reduce_logsumexp %x (axes=[0,1])
        %low = reduce_min %i (axes=[1])
        %high = reduce_max %i (axes=[0,1])
        %count = reduce_sum %i (axes=[0,1,2]))",
                                        {{"W", absl::StrCat(width)}})))
        << width;
  }
}

TEST_P(GeneralOpsTest, WideSums) {
  EXPECT_OK(Check(R"(
      %x = input : T[600,24]
      %bias = reduce_sum %x (axes=[0], wide=true)
      %rows = reduce_sum %x (axes=[1], wide=true))"));
}

TEST_P(GeneralOpsTest, NothingToCombineGivesTheIdentity) {
  EXPECT_OK(Check(R"(
      %x = input : T[0,5]
      %sum = reduce_sum %x (axes=[0])
      %high = reduce_max %x (axes=[0])
      %low = reduce_min %x (axes=[0])
      %lse = reduce_logsumexp %x (axes=[0])
      %none = reduce_sum %x (axes=[1]))"));
}

TEST_P(GeneralOpsTest, ValuesThatAreNotFinite) {
  constexpr double kInf = std::numeric_limits<double>::infinity();
  constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();
  const Literal x({6, 2}, {kNaN, 1, kInf, kNaN, -kInf, -kInf, kInf, kInf, -kInf, 2, kNaN, kInf});
  EXPECT_OK(Check(R"(
      %x = input : T[6,2]
      %a, %b = split %x (axis=1, sizes=[1,1])
      %high = maximum %a, %b
      %low = minimum %a, %b
      %both = log_add_exp %a, %b
      %highest = reduce_max %x (axes=[1])
      %lowest = reduce_min %x (axes=[1])
      %lse = reduce_logsumexp %x (axes=[1])
      %whole = cast %x (dtype=i32)
      %truth = cast %x (dtype=bool))",
                  {{"x", x}}));
}

TEST_P(GeneralOpsTest, Sources) {
  EXPECT_OK(Check(R"(
      %floats = constant (values=[1.5], shape=[9,301], dtype=T)
      %bools = constant (values=[1], shape=[37], dtype=bool)
      %ints = constant (values=[-7], shape=[5], dtype=i32)
      %listed = constant (values=[1,-2,3], shape=[3], dtype=T)
      %count = iota (size=700))"));
}

TEST_P(GeneralOpsTest, ListsLongerThanALaunch) {
  constexpr int kLength = 70;
  std::string text;
  std::string results;
  std::string operands;
  for (int i = 0; i < kLength; ++i) {
    const int size = i == 3 ? 2500 : i % 9;
    absl::StrAppend(&text, "%x", i, " = input : ", i % 2 == 0 ? "T" : "f32", "[", size, "]\n");
    absl::StrAppend(&results, i > 0 ? ", " : "", "%y", i);
    absl::StrAppend(&operands, i > 0 ? ", " : "", "%x", i);
  }
  EXPECT_OK(Check(absl::StrCat(text, results, " = foreach_mul_scalar ", operands,
                               " (length=", kLength, ", scalar=3)")));
}

TEST_P(GeneralOpsTest, Shards) {
  for (int rank = 0; rank < 6; ++rank) {
    EXPECT_OK(Check(R"(
        mesh [a=2, b=3]
        partitioned
        %x = input : T[13,32]
        %few = input : T[2,5]<b, _>
        %count = iota (size=7) : i32[7]<b*a>
        %given = constant (values=[1,2,3,4,5,6,7,8], shape=[4,2], dtype=T) : T[4,2]<b, a>
        %shard = assemble %x : T[13,32]<b, a>
        %crossed = assemble %x : T[13,32]<a, b>
        %microbatch = assemble %shard : T[13,32]<b*1/2, a>
        %gaps = assemble %shard, %crossed, %shard : T[13,32]<_, _>
        %covered = assemble %crossed, %x : T[13,32]<b, _>
        %swapped = transpose %shard (permutation=[1,0]) : T[32,13]<a, b>
        %sums = reduce_sum %shard (axes=[0]) : T[32]<a | sum b>
        %highest = reduce_max %few (axes=[0]) : T[5]<_ | max b>
        %once = to_partial %x : T[13,32]<_, _ | min b>)",
                    {}, rank))
        << rank;
  }
}

INSTANTIATE_TEST_SUITE_P(Floats, GeneralOpsTest, testing::Values(DType::kF32, DType::kBF16),
                         [](const auto& info) { return std::string(DTypeName(info.param)); });

TEST(GeneralOps, DeclineMoreAxesThanTheyCanWalk) {
  const auto graph =
      autograd::OpCase{"graph", "%x = input : f32[2,2,2,2,2,2,2,2,2]\n%y = neg %x"}.Build();
  EXPECT_THAT(PrepareKernel(*graph->NodeList().back(), 0), FailsWith("has no CUDA kernel"));
}

}  // namespace
}  // namespace weft::runtime::cuda
