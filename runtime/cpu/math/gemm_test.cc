// Matrix products against plain loops in double precision.
#include "runtime/cpu/math/gemm.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <deque>
#include <iterator>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "gtest/gtest.h"
#include "runtime/cpu/math/instruction_set.h"
#include "runtime/testing/math_checks.h"
#include "runtime/testing/microkernels.h"

namespace weft::runtime {
namespace {

DoubleArray PlainProduct(const GemmShape& shape, const FloatArray& a, const FloatArray& b) {
  const auto [batch, m, n, k, transpose_a, transpose_b, narrow_b] = shape;
  DoubleArray c(batch * m * n);
  for (int64_t at = 0; at < std::ssize(c); ++at) {
    const int64_t member = at / (m * n);
    const int64_t i = at / n % m;
    const int64_t j = at % n;
    for (int64_t p = 0; p < k; ++p) {
      c[at] += double{a[(member * m * k) + (transpose_a ? (p * m) + i : (i * k) + p)]} *
               b[(member * k * n) + (transpose_b ? (j * k) + p : (p * n) + j)];
    }
  }
  return c;
}

DoubleArray PlusRepeated(DoubleArray sums, const FloatArray& addend) {
  for (int64_t i = 0; i < std::ssize(sums); ++i) sums[i] += addend[i % std::ssize(addend)];
  return sums;
}

// Whatever the operands' type, sums are as good as float32's, and are rounded once.
double Tolerance(const GemmShape& shape, DType result) {
  return (1e-6 * std::sqrt(shape.k + 1)) + (result == DType::kBF16 ? 0x1p-8 : 0);
}

std::string Describe(const GemmShape& shape) {
  return absl::StrCat(shape.batch, " of ", shape.m, "x", shape.n, "x", shape.k, ", transposes ",
                      shape.transpose_a, shape.transpose_b);
}

class GemmTest : public MathTest {
 protected:
  // Tries every microkernel, type of result and kind of addend.
  void Check(const GemmShape& shape, const FloatArray& a_values, const FloatArray& b_values) {
    for (const DType dtype : {DType::kF32, DType::kBF16}) {
      const TypedArray a(dtype, a_values);
      const TypedArray b(dtype, b_values);
      const DoubleArray product = PlainProduct(shape, a.Read(), b.Read());
      const TypedArray wide_a(DType::kF32, a_values);
      GemmShape mixed = shape;
      mixed.narrow_b = true;
      for (const NamedMicrokernel& kernel : AllMicrokernels()) {
        SCOPED_TRACE(kernel.name + ", " + Describe(shape));
        if (kernel.dtype == DType::kF32 && dtype == DType::kBF16)
          CheckAddends(kernel, mixed, DType::kF32, wide_a, b,
                       PlainProduct(shape, wide_a.Read(), b.Read()));
        if (kernel.dtype != dtype) continue;
        CheckAddends(kernel, shape, DType::kF32, a, b, product);
        if (dtype == DType::kBF16) CheckAddends(kernel, shape, dtype, a, b, product);
      }
    }
  }

  void CheckAddends(const Microkernel& kernel, const GemmShape& shape, DType result,
                    const TypedArray& a, const TypedArray& b, const DoubleArray& product) {
    const Gemm gemm(kernel, {shape}, result, pool().threads());
    void* workspace = Workspace(gemm.workspace_bytes());
    const auto run_into = [&](const TypedArray& c, GemmAddend addend) {
      gemm.Run(pool(), a.data(), {{b.data(), addend, c.data()}}, workspace);
      return c.Read();
    };
    const auto run = [&](GemmAddend addend) {
      return run_into({result, FloatArray(product.size(), kNan)}, addend);
    };
    const double tolerance = Tolerance(shape, result);
    EXPECT_TRUE(Near(run({}), product, tolerance));
    const TypedArray row(result, Random(shape.n));
    EXPECT_TRUE(Near(run({row.data(), result, /*is_row=*/true}), PlusRepeated(product, row.Read()),
                     tolerance));
    const TypedArray matrix(result, Random(std::ssize(product)));
    const FloatArray sum = run({matrix.data(), result});
    EXPECT_TRUE(Near(sum, PlusRepeated(product, matrix.Read()), tolerance));
    EXPECT_TRUE(Near(run_into(matrix, {matrix.data(), result}), {sum.begin(), sum.end()}, 0));
  }

  void CheckAllTransposes(int64_t batch, int64_t m, int64_t n, int64_t k) {
    for (const bool transpose_a : {false, true}) {
      for (const bool transpose_b : {false, true}) {
        Check({batch, m, n, k, transpose_a, transpose_b}, Random(batch * m * k),
              Random(batch * k * n));
      }
    }
  }

  int64_t Draw(int32_t low, int32_t high) { return RandomInts(1, low, high)[0]; }

  GemmShape DrawShape() {
    const auto size = [&](int32_t limit) {
      const int64_t choices[] = {Draw(0, 3), 32 * Draw(1, 4), Draw(1, limit), Draw(1, limit)};
      return choices[Draw(0, 4)];
    };
    return {Draw(1, 3), size(100), size(400), size(200), Draw(0, 2) == 1, Draw(0, 2) == 1};
  }

  // So that small products take several blocks and passes.
  std::vector<NamedMicrokernel> KernelsWithSmallBlocks() {
    std::vector<NamedMicrokernel> kernels = AllMicrokernels();
    for (NamedMicrokernel& kernel : kernels) kernel.block_words = 8192 << Draw(0, 4);
    return kernels;
  }
};

INSTANTIATE_TEST_SUITE_P(, GemmTest, testing::ValuesIn(MathSetups()));

TEST_P(GemmTest, SmallAndEmptyShapes) {
  for (const int64_t m : {0, 1, 2, 5, 6, 11, 19}) {
    for (const int64_t n : {0, 1, 7, 32, 37}) {
      for (const int64_t k : {0, 1, 3, 21}) CheckAllTransposes(1, m, n, k);
    }
  }
}

TEST_P(GemmTest, ShapesOfSeveralBlocks) {
  CheckAllTransposes(1, 29, 531, 547);
  CheckAllTransposes(1, 131, 401, 129);
  CheckAllTransposes(1, 6211, 19, 9);
  CheckAllTransposes(1, 1, 1031, 1101);
  CheckAllTransposes(1, 3, 5, 30011);
  CheckAllTransposes(1, 97, 101, 611);
  CheckAllTransposes(1, 1601, 5, 301);
}

// Long enough to be cut into more tasks than threads. The sums of these integers are exact.
TEST_P(GemmTest, ALongProduct) {
  const GemmShape shape = {.m = 97, .n = 24001, .k = 181};
  FloatArray a(shape.m * shape.k);
  FloatArray b(shape.k * shape.n);
  for (int64_t row = 0; row < shape.m; ++row) std::fill_n(&a[row * shape.k], shape.k, row);
  for (int64_t i = 0; i < std::ssize(b); ++i) b[i] = i % shape.n % 509;
  DoubleArray expected(shape.m * shape.n);
  for (int64_t i = 0; i < std::ssize(expected); ++i) {
    const int64_t row = i / shape.n;
    expected[i] = shape.k * row * (i % shape.n % 509);
  }
  FloatArray c(expected.size(), kNan);
  const Gemm gemm(MicrokernelFor(DType::kF32), {shape}, DType::kF32, pool().threads());
  gemm.Run(pool(), a.data(), {{.b = b.data(), .c = c.data()}}, Workspace(gemm.workspace_bytes()));
  EXPECT_TRUE(Near(c, expected, 0));
}

// AMX then reads `a` where it lies, and writes straight to c.
TEST_P(GemmTest, ShapesOfWholeTiles) {
  CheckAllTransposes(2, 64, 96, 128);
  CheckAllTransposes(1, 32, 32, 2048);
}

TEST_P(GemmTest, Batches) {
  CheckAllTransposes(0, 3, 4, 5);
  CheckAllTransposes(2, 67, 71, 93);
  CheckAllTransposes(301, 3, 17, 9);
  CheckAllTransposes(5, 2, 3, 0);
}

TEST_P(GemmTest, NanAndInfinityReachOnlyTheirRowAndColumn) {
  for (const bool transpose : {false, true}) {
    const GemmShape shape = {
        .m = 13, .n = 19, .k = 9, .transpose_a = transpose, .transpose_b = transpose};
    FloatArray a = Random(shape.m * shape.k);
    FloatArray b = Random(shape.k * shape.n);
    a[20] = kNan;
    b.back() = kInf;
    Check(shape, a, b);
  }
}

TEST_P(GemmTest, ProductsThatShareAnOperand) {
  for (int draw = 0; draw < 12; ++draw) {
    std::vector<GemmShape> shapes(Draw(1, 4), DrawShape());
    for (GemmShape& shape : shapes) {
      shape.n = DrawShape().n;
      shape.transpose_b = Draw(0, 2) == 1;
    }
    const FloatArray a_values = Random(shapes[0].batch * shapes[0].m * shapes[0].k);
    const DType result = Draw(0, 2) == 1 ? DType::kF32 : DType::kBF16;
    for (const NamedMicrokernel& kernel : KernelsWithSmallBlocks()) {
      const TypedArray a(kernel.dtype, a_values);
      std::deque<TypedArray> memory;
      std::vector<Gemm::Arrays> arrays;
      std::vector<DoubleArray> expected;
      for (const GemmShape& shape : shapes) {
        const auto& b = memory.emplace_back(kernel.dtype, Random(shape.batch * shape.k * shape.n));
        const auto& bias = memory.emplace_back(kernel.dtype, Random(shape.n));
        const auto& c =
            memory.emplace_back(result, FloatArray(shape.batch * shape.m * shape.n, kNan));
        arrays.push_back({b.data(), {bias.data(), kernel.dtype, /*is_row=*/true}, c.data()});
        expected.push_back(PlusRepeated(PlainProduct(shape, a.Read(), b.Read()), bias.Read()));
      }
      const Gemm gemm(kernel, shapes, result, pool().threads());
      gemm.Run(pool(), a.data(), arrays, Workspace(gemm.workspace_bytes()));
      for (size_t i = 0; i < shapes.size(); ++i) {
        EXPECT_TRUE(Near(memory[(3 * i) + 2].Read(), expected[i], Tolerance(shapes[i], result)))
            << kernel.name << ", " << Describe(shapes[i]);
      }
    }
  }
}

TEST_P(GemmTest, AnEpilogueGetsEachSumOnce) {
  for (int draw = 0; draw < 12; ++draw) {
    std::vector<GemmShape> shapes(Draw(1, 4), DrawShape());
    const bool shares_a = Draw(0, 2) == 1;
    for (GemmShape& shape : shapes) {
      const GemmShape other = DrawShape();
      shape.transpose_b = other.transpose_b;
      if (shares_a) continue;
      shape.k = other.k;
      shape.transpose_a = other.transpose_a;
    }
    const int64_t n = shapes[0].n;
    for (const NamedMicrokernel& kernel : KernelsWithSmallBlocks()) {
      std::deque<TypedArray> as;
      std::deque<TypedArray> bs;
      std::vector<GemmWithEpilogue::Operands> operands;
      std::vector<DoubleArray> expected;
      for (const GemmShape& shape : shapes) {
        if (!shares_a || as.empty())
          as.emplace_back(kernel.dtype, Random(shape.batch * shape.m * shape.k));
        bs.emplace_back(kernel.dtype, Random(shape.batch * shape.k * n));
        operands.push_back({as.back().data(), bs.back().data()});
        expected.push_back(PlainProduct(shape, as.back().Read(), bs.back().Read()));
      }
      std::vector<FloatArray> totals(shapes.size(), FloatArray(expected[0].size()));
      const GemmWithEpilogue gemm(kernel, shapes, pool().threads());
      const auto add = [&](int worker, Range rows, Range columns, absl::Span<const Matrix> sums) {
        EXPECT_LT(worker, pool().threads());
        EXPECT_LE(rows.size(), gemm.block_rows());
        EXPECT_LE(columns.size(), gemm.block_columns());
        EXPECT_TRUE(columns.begin % 64 == 0 && (columns.end % 64 == 0 || columns.end == n));
        for (size_t i = 0; i < sums.size(); ++i) {
          for (int64_t row = 0; row < rows.size(); ++row) {
            float* total = &totals[i][((rows.begin + row) * n) + columns.begin];
            for (int64_t j = 0; j < columns.size(); ++j) total[j] += sums[i][row][j];
            std::fill_n(sums[i][row], RoundUp(columns.size(), 16), kNan);
          }
        }
      };
      gemm.Run(pool(), operands, {{totals[0].data(), n}}, add, Workspace(gemm.workspace_bytes()));
      for (size_t i = 0; i < shapes.size(); ++i) {
        EXPECT_TRUE(Near(totals[i], expected[i], Tolerance(shapes[i], DType::kF32)))
            << kernel.name << ", " << Describe(shapes[i]);
      }
    }
  }
}

TEST_P(GemmTest, ScratchDoesNotGrowWithTheMatrices) {
  constexpr int64_t kLarge = 1 << 17;
  for (const NamedMicrokernel& kernel : AllMicrokernels()) {
    for (const bool transpose_a : {false, true}) {
      const GemmShape shape = {.m = kLarge, .n = kLarge, .k = kLarge, .transpose_a = transpose_a};
      const int64_t limit = int64_t{pool().threads()} * (6 << 20);
      EXPECT_LE(Gemm(kernel, {shape}, kernel.dtype, pool().threads()).workspace_bytes(), limit);
      EXPECT_LE(GemmWithEpilogue(kernel, {shape, shape}, pool().threads()).workspace_bytes(),
                limit);
    }
  }
}

TEST(InstructionSet, LimitsHaveOneDnnsNames) {
  EXPECT_EQ(InstructionSetLimit("AVX2"), InstructionSet::kAvx2);
  EXPECT_EQ(InstructionSetLimit("avx512_core"), InstructionSet::kAvx512);
  EXPECT_EQ(InstructionSetLimit("AVX512_CORE_BF16"), InstructionSet::kAvx512Bf16);
  for (const char* all : {"", "DEFAULT", "AVX512_CORE_AMX"})
    EXPECT_EQ(InstructionSetLimit(all), InstructionSet::kAmx);
}

}  // namespace
}  // namespace weft::runtime
