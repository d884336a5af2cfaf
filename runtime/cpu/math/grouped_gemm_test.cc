// Grouped products against plain loops in double precision, on every microkernel.
#include "runtime/cpu/math/grouped_gemm.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <vector>

#include "gtest/gtest.h"
#include "runtime/cpu/math/routing.h"
#include "runtime/testing/math_checks.h"
#include "runtime/testing/microkernels.h"

namespace weft::runtime {
namespace {

struct GroupedCase {
  int64_t tokens;
  int64_t in;
  int64_t out;
};

// Each size is in turn longer than a block, for every microkernel.
constexpr GroupedCase kGroupedCases[] = {{1, 1, 1},     {9, 0, 5},     {64, 64, 64}, {2500, 19, 35},
                                         {50, 2001, 9}, {61, 33, 601}, {0, 3, 5}};

// Two choices a token. This rank holds experts 2 to 5, of which 4 gets nothing and 3 most.
class GroupedGemmTest : public MathTest {
 protected:
  static constexpr Range kHeld = {2, 6};

  RowGroups Route(int64_t tokens) {
    choices_ = RandomInts(2 * tokens, -1, 12);
    for (int32_t& choice : choices_) choice = choice == 4 || choice > 6 ? 3 : choice;
    const RoutingShape shape = {.tokens = tokens, .picks = 2, .experts = kHeld};
    sorted_.resize(Routing::WorkspaceBytes(shape) / sizeof(int32_t));
    return Routing(shape, choices_.data(), sorted_.data()).Groups();
  }

  // Calls visit(choice, where its expert's matrix starts, i < in, j < out).
  template <typename Visit>
  void ForEachTerm(const GroupedCase& sizes, Visit visit) const {
    for (int64_t choice = 0; choice < std::ssize(choices_); ++choice) {
      if (choices_[choice] < kHeld.begin || choices_[choice] >= kHeld.end) continue;
      const int64_t start = (choices_[choice] - kHeld.begin) * sizes.in * sizes.out;
      for (int64_t i = 0; i < sizes.in; ++i) {
        for (int64_t j = 0; j < sizes.out; ++j) visit(choice, start, i, j);
      }
    }
  }

  static double SumTolerance(int64_t depth, DType result) {
    return (1e-6 * std::sqrt(depth + 1)) + (result == DType::kBF16 ? 0x1p-8 : 0);
  }

  std::vector<int32_t> choices_;
  std::vector<int32_t> sorted_;
};

TEST_P(GroupedGemmTest, MultipliesEachRowByItsExpertsMatrix) {
  for (const NamedMicrokernel& kernel : AllMicrokernels()) {
    for (const GroupedCase& sizes : kGroupedCases) {
      const RowGroups groups = Route(sizes.tokens);
      const TypedArray x(kernel.dtype, Random(sizes.tokens * sizes.in));
      const TypedArray matrices(kernel.dtype, Random(kHeld.size() * sizes.in * sizes.out));
      const FloatArray a = x.Read();
      const FloatArray b = matrices.Read();
      const GroupedGemm gemm(kernel, groups.rows, std::max(sizes.in, sizes.out), pool().threads());
      for (const bool transposed : {false, true}) {
        DoubleArray expected(choices_.size() * sizes.out);
        ForEachTerm(sizes, [&](int64_t choice, int64_t start, int64_t i, int64_t j) {
          expected[(choice * sizes.out) + j] +=
              double{a[(choice / 2 * sizes.in) + i]} *
              b[start + (transposed ? (j * sizes.in) + i : (i * sizes.out) + j)];
        });
        const TypedArray y(kernel.dtype, FloatArray(expected.size()));
        gemm.Multiply(pool(), groups, {{x.data(), sizes.in, kernel.dtype}, groups.tokens},
                      {matrices.data(), sizes.in, sizes.out, transposed}, {},
                      {{y.data(), sizes.out, kernel.dtype}, groups.choices},
                      Workspace(gemm.workspace_bytes()));
        EXPECT_TRUE(Near(y.Read(), expected, SumTolerance(sizes.in, kernel.dtype)))
            << kernel.name << ", " << sizes.tokens << " tokens, transposed " << transposed;
      }
    }
  }
}

TEST_P(GroupedGemmTest, SumsEachExpertsOuterProducts) {
  for (const NamedMicrokernel& kernel : AllMicrokernels()) {
    for (const GroupedCase& sizes : kGroupedCases) {
      const RowGroups groups = Route(sizes.tokens);
      const TypedArray x(kernel.dtype, Random(sizes.tokens * sizes.in));
      const TypedArray dy(kernel.dtype, Random(2 * sizes.tokens * sizes.out));
      const TypedArray total(kernel.dtype, Random(kHeld.size() * sizes.in * sizes.out));
      const FloatArray a = x.Read();
      const FloatArray b = dy.Read();
      const FloatArray addend = total.Read();
      DoubleArray expected(addend.begin(), addend.end());
      ForEachTerm(sizes, [&](int64_t choice, int64_t start, int64_t i, int64_t j) {
        expected[start + (i * sizes.out) + j] +=
            double{a[(choice / 2 * sizes.in) + i]} * b[(choice * sizes.out) + j];
      });
      const GroupedGemm gemm(kernel, groups.rows, std::max(sizes.in, sizes.out), pool().threads());
      const AnyMatrix c = {total.data(), sizes.out, kernel.dtype};
      gemm.SumOuterProducts(pool(), groups, {{x.data(), sizes.in, kernel.dtype}, groups.tokens},
                            {{dy.data(), sizes.out, kernel.dtype}, groups.choices}, c, c,
                            Workspace(gemm.workspace_bytes()));
      EXPECT_TRUE(Near(total.Read(), expected, SumTolerance(groups.rows, kernel.dtype)))
          << kernel.name << ", " << sizes.tokens << " tokens";
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, GroupedGemmTest, testing::ValuesIn(MathSetups()));

}  // namespace
}  // namespace weft::runtime
