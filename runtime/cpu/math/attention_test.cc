// Attention against plain loops in double precision.
#include "runtime/cpu/math/attention.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <iterator>
#include <limits>
#include <numeric>
#include <utility>
#include <vector>

#include "autograd/base/random.h"
#include "gtest/gtest.h"
#include "runtime/testing/math_checks.h"
#include "runtime/testing/microkernels.h"

namespace weft::runtime {
namespace {

template <typename Array>
struct AttentionResults {
  Array out;
  Array lse;
  Array dq;
  Array dk;
  Array dv;
  Array d_bias;
};

// One row of attention and its part of the gradients. The arrays are float32.
void PlainAttentionRow(const AttentionShape& shape, const AttentionInputs& in, const float* d_out,
                       int64_t row, AttentionResults<DoubleArray>& results) {
  const auto* q = static_cast<const float*>(in.q);
  const auto* k = static_cast<const float*>(in.k);
  const auto* v = static_cast<const float*>(in.v);
  const int64_t width = shape.head_dim;
  const int64_t token = row / (shape.key_heads * shape.group);
  const int64_t query = token % shape.queries;
  const auto position_of = [&](int64_t key) {
    return in.key_positions == nullptr ? key : in.key_positions[key];
  };
  const auto bias_index = [&](int64_t key) {
    const AttentionBias& b = in.bias;
    int64_t index = b.batch == 1 ? 0 : token / shape.queries;
    index = (index * b.key_heads) + (b.key_heads == 1 ? 0 : row / shape.group % shape.key_heads);
    index = (index * b.group) + (b.group == 1 ? 0 : row % shape.group);
    index = (index * b.queries) + (b.queries == 1 ? 0 : query);
    return (index * shape.keys) + key;
  };
  const auto bias = [&](int64_t key) {
    return in.bias.values == nullptr ? 0.0 : in.bias.values[bias_index(key)];
  };
  std::vector<int64_t> seen;
  for (int64_t key = 0; key < shape.keys; ++key) {
    const int64_t at = position_of(key);
    if ((!in.causal || at <= in.positions[query]) &&
        (in.window == 0 || std::abs(at - in.positions[query]) < in.window) &&
        (in.first_keys == nullptr || in.first_keys[token] <= at) &&
        (in.last_keys == nullptr || at <= in.last_keys[token]) && !std::isinf(bias(key)))
      seen.push_back(key);
  }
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
    return DropoutKeeps(DerivedBits(in.row_bits[row], position_of(key)), in.dropout_rate)
               ? 1 / (1.0 - in.dropout_rate)
               : 0.0;
  };
  const auto capped = [&](int64_t key) {
    const double score = in.scale * dot(q, k, key);
    return in.soft_cap > 0 ? in.soft_cap * std::tanh(score / in.soft_cap) : score;
  };
  const auto weight = [&](int64_t key) { return std::exp(capped(key) + bias(key)); };

  double total = 0;
  for (const int64_t key : seen) total += weight(key);
  results.lse[row] = std::log(total);
  double mean_dp = 0;
  for (const int64_t key : seen) mean_dp += weight(key) / total * kept(key) * dot(d_out, v, key);
  for (const int64_t key : seen) {
    const double p = weight(key) / total;
    const double used = p * kept(key);
    const double d_score = (used * dot(d_out, v, key)) - (p * mean_dp);
    if (in.bias.values != nullptr) results.d_bias[bias_index(key)] += d_score;
    const double slope = in.soft_cap > 0 ? 1 - std::pow(capped(key) / in.soft_cap, 2) : 1;
    const double d_product = d_score * slope * in.scale;
    for (int64_t d = 0; d < width; ++d) {
      const int64_t at_row = (row * width) + d;
      const int64_t at_key = start_of(key) + d;
      results.out[at_row] += used * v[at_key];
      results.dv[at_key] += used * d_out[at_row];
      results.dq[at_row] += d_product * k[at_key];
      results.dk[at_key] += d_product * q[at_row];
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
    inputs_ = {.scale = 1 / std::sqrt(static_cast<float>(shape.head_dim + 1)),
               .positions = positions_.data()};
    bias_.clear();
  }

  // Bit i of `broadcast` gives axis i of the bias an extent of 1.
  void DrawBias(int broadcast) {
    const auto extent = [&](int axis, int64_t full) {
      return (broadcast >> axis) % 2 == 1 ? 1 : full;
    };
    AttentionBias& bias = inputs_.bias;
    bias = {nullptr, extent(0, shape_.batch), extent(1, shape_.key_heads), extent(2, shape_.group),
            extent(3, shape_.queries)};
    bias_ = Random(bias.batch * bias.key_heads * bias.group * bias.queries * shape_.keys, 2);
    bias.values = bias_.data();
  }

  int64_t rows() const { return shape_.batch * shape_.queries * shape_.key_heads * shape_.group; }

  AttentionResults<FloatArray> Run(const Microkernel& kernel, bool in_place) {
    const auto input = [&](const FloatArray& values) { return TypedArray(kernel.dtype, values); };
    const auto output = [&](const FloatArray& overwritten) {
      return input(in_place ? overwritten : FloatArray(overwritten.size(), kNan));
    };
    const TypedArray q = input(q_);
    const TypedArray k = input(k_);
    const TypedArray v = input(v_);
    const TypedArray d_out = input(d_out_);
    const TypedArray out = output(q_);
    const TypedArray dq = output(d_out_);
    const TypedArray dk = output(k_);
    const TypedArray dv = output(v_);
    FloatArray lse(rows(), kNan);
    Attention(pool(), kernel, shape_, With((in_place ? out : q).data(), k.data(), v.data()),
              out.data(), lse.data(),
              Workspace(AttentionWorkspaceBytes(kernel, shape_, pool().threads())));
    FloatArray d_bias(bias_.size(), kNan);
    if (!bias_.empty()) {
      AttentionBiasGrad(pool(), kernel, shape_, With(q.data(), k.data(), v.data()),
                        {out.data(), lse.data(), d_out.data()}, d_bias.data(),
                        Workspace(AttentionGradWorkspaceBytes(kernel, shape_, pool().threads())));
    }
    AttentionGrad(
        pool(), kernel, shape_,
        With(q.data(), (in_place ? dk : k).data(), (in_place ? dv : v).data()),
        {out.data(), lse.data(), (in_place ? dq : d_out).data(), dq.data(), dk.data(), dv.data()},
        Workspace(AttentionGradWorkspaceBytes(kernel, shape_, pool().threads())));
    return {out.Read(), lse, dq.Read(), dk.Read(), dv.Read(), d_bias};
  }

  AttentionInputs With(const void* q, const void* k, const void* v) const {
    AttentionInputs inputs = inputs_;
    inputs.q = q;
    inputs.k = k;
    inputs.v = v;
    return inputs;
  }

  AttentionResults<DoubleArray> Expected(DType dtype) const {
    const auto rounded = [&](const FloatArray& values) { return TypedArray(dtype, values).Read(); };
    const FloatArray q = rounded(q_);
    const FloatArray k = rounded(k_);
    const FloatArray v = rounded(v_);
    const FloatArray d_out = rounded(d_out_);
    AttentionResults<DoubleArray> expected = {DoubleArray(q_.size()), DoubleArray(rows()),
                                              DoubleArray(q_.size()), DoubleArray(k_.size()),
                                              DoubleArray(v_.size()), DoubleArray(bias_.size())};
    for (int64_t row = 0; row < rows(); ++row)
      PlainAttentionRow(shape_, With(q.data(), k.data(), v.data()), d_out.data(), row, expected);
    return expected;
  }

  // Every microkernel, and a copy of each whose stripes are one chunk of keys.
  static std::vector<NamedMicrokernel> Kernels() {
    std::vector<NamedMicrokernel> kernels;
    for (NamedMicrokernel kernel : AllMicrokernels()) {
      kernels.push_back(kernel);
      kernel.block_words = 0;
      kernel.name += " in stripes";
      kernels.push_back(kernel);
    }
    return kernels;
  }

  void Check(double float32_tolerance = 3e-6) {
    const AttentionResults<DoubleArray> wide = Expected(DType::kF32);
    const AttentionResults<DoubleArray> narrow = Expected(DType::kBF16);
    for (const NamedMicrokernel& kernel : Kernels()) {
      SCOPED_TRACE(testing::Message() << kernel.name << ", " << shape_.queries << " queries, "
                                      << shape_.keys << " keys, head_dim " << shape_.head_dim);
      const bool is_wide = kernel.dtype == DType::kF32;
      const AttentionResults<DoubleArray>& expected = is_wide ? wide : narrow;
      // bfloat16 rounds twice: the probabilities or `out`, and the result.
      const double tolerance = is_wide ? float32_tolerance : 2 * 0x1p-8;
      const double scaled = is_wide ? tolerance : tolerance * std::max(inputs_.scale, 1.0F);
      const AttentionResults<FloatArray> actual = Run(kernel, /*in_place=*/false);
      EXPECT_TRUE(Near(actual.out, expected.out, tolerance));
      EXPECT_TRUE(Near(actual.lse, expected.lse, float32_tolerance));
      EXPECT_TRUE(Near(actual.dq, expected.dq, scaled));
      EXPECT_TRUE(Near(actual.dk, expected.dk, scaled));
      EXPECT_TRUE(Near(actual.dv, expected.dv, tolerance));
      EXPECT_TRUE(Near(actual.d_bias, expected.d_bias, tolerance));
      const AttentionResults<FloatArray> again = Run(kernel, /*in_place=*/true);
      EXPECT_TRUE(again.out == actual.out && again.lse == actual.lse && again.dq == actual.dq &&
                  again.dk == actual.dk && again.dv == actual.dv && again.d_bias == actual.d_bias);
    }
  }

  static constexpr AttentionShape kShapes[] = {
      {2, 37, 37, 2, 3, 13}, {1, 203, 211, 1, 1, 32}, {1, 70, 70, 1, 2, 72}, {3, 1, 101, 2, 2, 64},
      {1, 1, 1, 1, 1, 1},    {2, 9, 4, 1, 1, 6},      {2, 2, 64, 2, 1, 32}};

  AttentionShape shape_;
  FloatArray q_;
  FloatArray k_;
  FloatArray v_;
  FloatArray d_out_;
  FloatArray bias_;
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
    DrawBias(0b1111);
    Check();
  }
}

TEST_P(AttentionTest, NoMaskAndWindows) {
  for (const AttentionShape& shape : {kShapes[0], kShapes[1]}) {
    for (const auto& [causal, window] : {std::pair{false, 0}, {false, 9}, {true, 1}, {true, 100}}) {
      Draw(shape);
      inputs_.causal = causal;
      inputs_.window = window;
      Check();
    }
  }
}

TEST_P(AttentionTest, SoftCap) {
  for (const float cap : {0.5F, 50.0F}) {
    Draw({1, 107, 111, 1, 1, 20});
    inputs_.soft_cap = cap;
    Check();
  }
}

TEST_P(AttentionTest, ABiasBroadcastInEveryWay) {
  for (int broadcast = 0; broadcast < 16; ++broadcast) {
    SCOPED_TRACE(broadcast);
    Draw({2, 12, 101, 2, 3, 5});
    DrawBias(broadcast);
    inputs_.causal = broadcast % 3 == 0;
    Check();
  }
}

TEST_P(AttentionTest, ABiasThatHidesKeysAndWholeRows) {
  Draw({1, 41, 41, 1, 1, 8});
  DrawBias(0);
  for (int64_t i = 0; i < std::ssize(bias_); ++i) {
    if (i % 3 == 0 || i / shape_.keys % 5 == 2) bias_[i] = -std::numeric_limits<float>::infinity();
  }
  Check();
}

TEST_P(AttentionTest, ABiasThatHidesWholeStripes) {
  constexpr int64_t kStripe = 96;  // One chunk of keys.
  Draw({1, 8, 3 * kStripe, 1, 1, 8});
  DrawBias(0);
  inputs_.causal = false;
  // The bits of a row's number say which of the three stripes it sees.
  for (int64_t i = 0; i < std::ssize(bias_); ++i) {
    const int64_t row = i / shape_.keys;
    const int64_t stripe = i % shape_.keys / kStripe;
    if ((row >> stripe) % 2 == 0) bias_[i] = -std::numeric_limits<float>::infinity();
  }
  Check();
}

TEST_P(AttentionTest, KeysInZigZagOrder) {
  // Four pieces of the sequence, held as 0, 3, 1, 2.
  std::vector<int32_t> key_positions;
  for (const int32_t piece : {0, 3, 1, 2}) {
    for (int32_t i = 0; i < 71; ++i) key_positions.push_back((piece * 71) + i);
  }
  Draw({1, 284, 284, 1, 1, 4});
  inputs_.key_positions = key_positions.data();
  Check();
  // The first queries now come before every key, as at a step of a ring.
  for (int32_t& position : positions_) position -= 70;
  inputs_.window = 50;
  Check();
}

TEST_P(AttentionTest, KeysThatNoQueryOfAPanelSeesAreNotRead) {
  Draw({1, 8, 400, 1, 1, 8});
  inputs_.window = 20;
  std::vector<int32_t> in_order(shape_.keys);
  std::iota(in_order.begin(), in_order.end(), 0);
  // A weight of 0 would not hide these.
  std::fill_n(v_.begin(), 320 * shape_.head_dim, kNan);
  Check();
  inputs_.key_positions = in_order.data();
  Check();
}

TEST_P(AttentionTest, EveryPartOfAMaskAtOnce) {
  for (const AttentionShape& shape : kShapes) {
    Draw(shape);
    DrawBias(0b0001);
    const auto keys = static_cast<int32_t>(shape.keys);
    const int64_t tokens = shape.batch * shape.queries;
    const std::vector<int32_t> first_keys = RandomInts(tokens, -5, keys / 2);
    const std::vector<int32_t> last_keys = RandomInts(tokens, keys / 3, keys + 3);
    const std::vector<int32_t> key_positions = RandomInts(keys, -3, keys + 3);
    const std::vector<int32_t> bits = RandomInts(rows(), -1'000'000'000, 1'000'000'000);
    inputs_.first_keys = first_keys.data();
    inputs_.last_keys = last_keys.data();
    inputs_.key_positions = key_positions.data();
    inputs_.causal = false;
    inputs_.window = 60;
    inputs_.soft_cap = 2;
    inputs_.dropout_rate = 0.2F;
    inputs_.row_bits = bits.data();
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
  for (const int64_t keys : {40, 200}) {
    Draw({1, 40, keys, 1, 1, 8});
    inputs_.scale = 16;
    // Scores reach 200, where floats are 1.5e-5 apart, times the scale.
    Check(/*float32_tolerance=*/5e-4);
  }
}

TEST_P(AttentionTest, AQueryThatSeesNoKeyHasNoEffect) {
  Draw({1, 9, 4, 1, 1, 6});
  q_.front() = d_out_.front() = kNan;
  Check();
}

TEST_P(AttentionTest, NanPropagates) {
  Draw({1, 20, 200, 1, 1, 8});
  k_.front() = kNan;
  for (const NamedMicrokernel& kernel : Kernels()) {
    const auto [out, lse, dq, dk, dv, d_bias] = Run(kernel, /*in_place=*/false);
    for (const FloatArray& values : {out, lse, dq, dk, dv})
      EXPECT_TRUE(Near(values, DoubleArray(values.size(), kNan), 0)) << kernel.name;
  }
}

TEST_P(AttentionTest, ScratchIsLinearInTheLength) {
  for (const auto bytes : {AttentionWorkspaceBytes, AttentionGradWorkspaceBytes}) {
    for (const NamedMicrokernel& kernel : AllMicrokernels()) {
      EXPECT_LE(bytes(kernel, {1, 8192, 8192, 4, 2, 64}, 2),
                8 * bytes(kernel, {1, 1024, 1024, 4, 2, 64}, 2));
    }
  }
}

}  // namespace
}  // namespace weft::runtime
