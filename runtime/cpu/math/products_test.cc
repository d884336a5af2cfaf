// Gemm and attention against plain loops in double precision.
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <filesystem>
#include <iterator>
#include <limits>
#include <numeric>
#include <vector>

#include "autograd/base/random.h"
#include "gtest/gtest.h"
#include "runtime/cpu/math/attention.h"
#include "runtime/cpu/math/gemm.h"
#include "runtime/testing/math_checks.h"

namespace weft::runtime {
namespace {

DoubleArray PlainProduct(const GemmShape& shape, const FloatArray& a, const FloatArray& b) {
  const auto [batch, m, n, k, transpose_a, transpose_b] = shape;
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

class GemmTest : public MathTest {
 protected:
  // Tries every engine and kind of addend.
  void Check(const GemmShape& shape, const FloatArray& a, const FloatArray& b) {
    const DoubleArray product = PlainProduct(shape, a, b);
    const FloatArray matrix = Random(std::ssize(product));
    const FloatArray row = Random(shape.n);
    const double tolerance = 1e-6 * std::sqrt(shape.k + 1);
    void* workspace = Workspace(GemmWorkspaceBytes(shape, pool().threads()));
    for (const GemmEngine engine :
         {GemmEngine::kFastest, GemmEngine::kHighway, GemmEngine::kOneDnn}) {
      SCOPED_TRACE(testing::Message()
                   << shape.batch << " of " << shape.m << "x" << shape.n << "x" << shape.k
                   << ", transposes " << shape.transpose_a << shape.transpose_b << ", engine "
                   << static_cast<int>(engine));
      const auto run = [&](GemmAddend addend) {
        FloatArray c(product.size(), kNan);
        Gemm(pool(), shape, a.data(), b.data(), addend, c.data(), workspace, engine);
        return c;
      };
      EXPECT_TRUE(Near(run({}), product, tolerance));
      EXPECT_TRUE(Near(run(GemmAddend::Row(row.data())), PlusRepeated(product, row), tolerance));
      const FloatArray sum = run(GemmAddend::Matrix(matrix.data()));
      EXPECT_TRUE(Near(sum, PlusRepeated(product, matrix), tolerance));
      FloatArray c = matrix;
      Gemm(pool(), shape, a.data(), b.data(), GemmAddend::Matrix(c.data()), c.data(), workspace,
           engine);
      EXPECT_TRUE(Near(c, {sum.begin(), sum.end()}, 0));
    }
  }

  void CheckAllTransposes(int64_t batch, int64_t m, int64_t n, int64_t k) {
    for (const bool transpose_a : {false, true}) {
      for (const bool transpose_b : {false, true}) {
        Check({batch, m, n, k, transpose_a, transpose_b}, Random(batch * m * k),
              Random(batch * k * n));
      }
    }
  }
};

INSTANTIATE_TEST_SUITE_P(, GemmTest, testing::ValuesIn(MathSetups()));

// First, because OpenMP keeps any threads that an earlier test made it start.
TEST_P(GemmTest, OneDnnStartsNoThreads) {
  const auto threads = [] {
    return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {});
  };
  const GemmShape shape = {.m = 512, .n = 512, .k = 512};
  const FloatArray a = Random(shape.m * shape.k);
  FloatArray c(a.size());
  const auto before = threads();
  Gemm(pool(), shape, a.data(), a.data(), {}, c.data(),
       Workspace(GemmWorkspaceBytes(shape, pool().threads())), GemmEngine::kOneDnn);
  EXPECT_LE(threads(), before);
}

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

// Long enough to be cut into more blocks than threads. The sums of these integers are exact.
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
  Gemm(pool(), shape, a.data(), b.data(), {}, c.data(),
       Workspace(GemmWorkspaceBytes(shape, pool().threads())));
  EXPECT_TRUE(Near(c, expected, 0));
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

template <typename Array>
struct AttentionResults {
  Array out;
  Array lse;
  Array dq;
  Array dk;
  Array dv;
};

// One row of attention and its part of the gradients.
void PlainAttentionRow(const AttentionShape& shape, const AttentionInputs& in, const float* d_out,
                       int64_t row, AttentionResults<DoubleArray>& results) {
  const int64_t width = shape.head_dim;
  const int64_t token = row / (shape.key_heads * shape.group);
  const int64_t first = in.first_keys == nullptr ? 0 : std::max(in.first_keys[token], 0);
  const int64_t last = std::min<int64_t>(in.positions[token % shape.queries], shape.keys - 1);
  const auto start_of = [&](int64_t key) {
    const int64_t key_token = (token / shape.queries * shape.keys) + key;
    return ((key_token * shape.key_heads) + (row / shape.group % shape.key_heads)) * width;
  };
  const auto dot = [&](const float* per_row, const float* per_key, int64_t key) {
    double sum = 0;
    for (int64_t d = 0; d < width; ++d)
      sum += double{per_row[(row * width) + d]} * per_key[start_of(key) + d];
    return sum;
  };
  const auto kept = [&](int64_t key) {
    if (in.row_bits == nullptr) return 1.0;
    return DropoutKeeps(DerivedBits(in.row_bits[row], key), in.dropout_rate)
               ? 1 / (1.0 - in.dropout_rate)
               : 0.0;
  };
  const auto weight = [&](int64_t key) { return std::exp(in.scale * dot(in.q, in.k, key)); };

  double total = 0;
  for (int64_t key = first; key <= last; ++key) total += weight(key);
  results.lse[row] = std::log(total);
  double mean_dp = 0;
  for (int64_t key = first; key <= last; ++key)
    mean_dp += weight(key) / total * kept(key) * dot(d_out, in.v, key);
  for (int64_t key = first; key <= last; ++key) {
    const double p = weight(key) / total;
    const double used = p * kept(key);
    const double d_score = in.scale * ((used * dot(d_out, in.v, key)) - (p * mean_dp));
    for (int64_t d = 0; d < width; ++d) {
      const int64_t at_row = (row * width) + d;
      const int64_t at_key = start_of(key) + d;
      results.out[at_row] += used * in.v[at_key];
      results.dv[at_key] += used * d_out[at_row];
      results.dq[at_row] += d_score * in.k[at_key];
      results.dk[at_key] += d_score * in.q[at_row];
    }
  }
}

class AttentionTest : public MathTest {
 protected:
  // Draws inputs for plain causal attention of the last queries.
  void Draw(const AttentionShape& shape) {
    shape_ = shape;
    q_ = Random(rows() * shape.head_dim, 2);
    d_out_ = Random(std::ssize(q_));
    k_ = Random(shape.batch * shape.keys * shape.key_heads * shape.head_dim, 2);
    v_ = Random(std::ssize(k_));
    positions_.resize(shape.queries);
    std::iota(positions_.begin(), positions_.end(), shape.keys - shape.queries);
    inputs_ = {.q = q_.data(),
               .k = k_.data(),
               .v = v_.data(),
               .scale = 1 / std::sqrt(static_cast<float>(shape.head_dim + 1)),
               .positions = positions_.data()};
  }

  int64_t rows() const { return shape_.batch * shape_.queries * shape_.key_heads * shape_.group; }

  AttentionResults<FloatArray> Run(bool in_place) {
    AttentionResults<FloatArray> results = {
        FloatArray(q_.size(), kNan), FloatArray(rows(), kNan), FloatArray(q_.size(), kNan),
        FloatArray(k_.size(), kNan), FloatArray(v_.size(), kNan)};
    AttentionInputs forward = inputs_;
    AttentionInputs backward = inputs_;
    const float* d_out = d_out_.data();
    if (in_place) {
      results = {.out = q_, .lse = results.lse, .dq = d_out_, .dk = k_, .dv = v_};
      forward.q = results.out.data();
      backward.k = results.dk.data();
      backward.v = results.dv.data();
      d_out = results.dq.data();
    }
    Attention(pool(), shape_, forward, results.out.data(), results.lse.data(),
              Workspace(AttentionWorkspaceBytes(shape_, pool().threads())));
    AttentionGrad(pool(), shape_, backward, results.out.data(), results.lse.data(), d_out,
                  results.dq.data(), results.dk.data(), results.dv.data(),
                  Workspace(AttentionGradWorkspaceBytes(shape_, pool().threads())));
    return results;
  }

  void Check(double tolerance = 3e-6) {
    SCOPED_TRACE(testing::Message() << shape_.queries << " queries, " << shape_.keys
                                    << " keys, head_dim " << shape_.head_dim);
    AttentionResults<DoubleArray> expected = {DoubleArray(q_.size()), DoubleArray(rows()),
                                              DoubleArray(q_.size()), DoubleArray(k_.size()),
                                              DoubleArray(v_.size())};
    for (int64_t row = 0; row < rows(); ++row)
      PlainAttentionRow(shape_, inputs_, d_out_.data(), row, expected);
    const AttentionResults<FloatArray> actual = Run(/*in_place=*/false);
    EXPECT_TRUE(Near(actual.out, expected.out, tolerance));
    EXPECT_TRUE(Near(actual.lse, expected.lse, tolerance));
    EXPECT_TRUE(Near(actual.dq, expected.dq, tolerance));
    EXPECT_TRUE(Near(actual.dk, expected.dk, tolerance));
    EXPECT_TRUE(Near(actual.dv, expected.dv, tolerance));
    const AttentionResults<FloatArray> again = Run(/*in_place=*/true);
    EXPECT_TRUE(again.out == actual.out && again.lse == actual.lse && again.dq == actual.dq &&
                again.dk == actual.dk && again.dv == actual.dv);
  }

  static constexpr AttentionShape kShapes[] = {{2, 37, 37, 2, 3, 13}, {1, 203, 211, 1, 1, 32},
                                               {1, 70, 70, 1, 2, 72}, {3, 1, 101, 2, 2, 64},
                                               {1, 1, 1, 1, 1, 1},    {2, 9, 4, 1, 1, 6}};

  AttentionShape shape_;
  FloatArray q_;
  FloatArray k_;
  FloatArray v_;
  FloatArray d_out_;
  std::vector<int32_t> positions_;
  AttentionInputs inputs_;
};

INSTANTIATE_TEST_SUITE_P(, AttentionTest, testing::ValuesIn(MathSetups()));

TEST_P(AttentionTest, Causal) {
  for (const AttentionShape& shape : kShapes) {
    Draw(shape);
    Check();
  }
}

TEST_P(AttentionTest, EmptyAxes) {
  for (const auto axis :
       {&AttentionShape::batch, &AttentionShape::queries, &AttentionShape::keys,
        &AttentionShape::key_heads, &AttentionShape::group, &AttentionShape::head_dim}) {
    AttentionShape shape = {2, 5, 5, 2, 2, 4};
    shape.*axis = 0;
    Draw(shape);
    Check();
  }
}

TEST_P(AttentionTest, PackedDocuments) {
  Draw({2, 150, 150, 1, 2, 16});
  std::vector<int32_t> first_keys;
  for (const int32_t length : {7, 110}) {
    for (int32_t i = 0; i < shape_.queries; ++i) first_keys.push_back(i / length * length);
  }
  inputs_.first_keys = first_keys.data();
  Check();
}

TEST_P(AttentionTest, AnyPositionsAndFirstKeys) {
  for (const AttentionShape& shape : kShapes) {
    Draw(shape);
    const auto beyond = static_cast<int32_t>(shape.keys + 3);
    std::vector<int32_t> positions = RandomInts(shape.queries, -3, beyond);
    positions.back() = std::numeric_limits<int32_t>::max();
    const std::vector<int32_t> first_keys = RandomInts(shape.batch * shape.queries, -3, beyond);
    inputs_.positions = positions.data();
    inputs_.first_keys = first_keys.data();
    Check();
  }
}

TEST_P(AttentionTest, Dropout) {
  for (const float rate : {0.3F, 1.0F}) {
    for (const AttentionShape& shape : kShapes) {
      Draw(shape);
      const std::vector<int32_t> bits = RandomInts(rows(), -1'000'000'000, 1'000'000'000);
      inputs_.dropout_rate = rate;
      inputs_.row_bits = bits.data();
      Check();
    }
  }
}

TEST_P(AttentionTest, ScoresWhoseExponentialOverflowsAFloat) {
  Draw({1, 40, 40, 1, 1, 8});
  inputs_.scale = 16;
  Check(/*tolerance=*/5e-4);  // Scores reach 200, where floats are 1.5e-5 apart, times the scale.
}

TEST_P(AttentionTest, AQueryThatSeesNoKeyHasNoEffect) {
  Draw({1, 9, 4, 1, 1, 6});
  q_.front() = d_out_.front() = kNan;
  Check();
}

TEST_P(AttentionTest, NanPropagates) {
  Draw({1, 20, 20, 1, 1, 8});
  k_.front() = kNan;
  const AttentionResults<FloatArray> results = Run(/*in_place=*/false);
  for (const FloatArray& values : {results.out, results.lse, results.dq, results.dk, results.dv}) {
    EXPECT_TRUE(Near(values, DoubleArray(values.size(), kNan), 0));
  }
}

TEST_P(AttentionTest, ScratchIsLinearInTheLength) {
  for (const auto bytes : {AttentionWorkspaceBytes, AttentionGradWorkspaceBytes}) {
    EXPECT_LE(bytes({1, 8192, 8192, 4, 2, 64}, 2), 8 * bytes({1, 1024, 1024, 4, 2, 64}, 2));
  }
}

}  // namespace
}  // namespace weft::runtime
