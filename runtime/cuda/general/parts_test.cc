#include "runtime/cuda/general/parts.h"

#include <cmath>
#include <cstdint>
#include <limits>
#include <numeric>
#include <vector>

#include "autograd/base/random.h"
#include "autograd/base/types.h"
#include "autograd/base/window.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "runtime/plan/moves.h"

namespace weft::runtime::cuda {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::FloatEq;

template <typename T>
class DeviceArray {
 public:
  explicit DeviceArray(const std::vector<T>& values) : size_(values.size()) {
    EXPECT_EQ(cudaMalloc(&data_, size_ * sizeof(T)), cudaSuccess);
    EXPECT_EQ(cudaMemcpy(data_, values.data(), size_ * sizeof(T), cudaMemcpyHostToDevice),
              cudaSuccess);
  }
  DeviceArray(const DeviceArray&) = delete;
  ~DeviceArray() { cudaFree(data_); }

  T* data() const { return static_cast<T*>(data_); }
  std::vector<T> Read(size_t first, size_t count) const {
    std::vector<T> values(count);
    EXPECT_EQ(cudaMemcpy(values.data(), data() + first, count * sizeof(T), cudaMemcpyDeviceToHost),
              cudaSuccess);
    return values;
  }

 private:
  size_t size_;
  void* data_ = nullptr;
};

TEST(Divisor, IsExactForAnySize) {
  constexpr int64_t kMax = std::numeric_limits<int64_t>::max();
  for (uint64_t i = 0; i < 10000; ++i) {
    const auto divisor = static_cast<int64_t>(Mix64(i) >> (2 + (i % 62))) + 1;
    const auto random = static_cast<int64_t>(Mix64(~i) >> 1);
    for (const int64_t n : {int64_t{0}, divisor - 1, divisor, random, kMax / divisor * divisor - 1,
                            kMax / divisor * divisor, kMax}) {
      ASSERT_EQ(Divisor(divisor).Divide(n), n / divisor) << n << " / " << divisor;
    }
  }
}

TEST(Walk, MergesAxesAndPassesTwoToThe32) {
  const Shape shape = {100000, 1, 300, 400};
  const Shape dense = RowMajorStrides(shape);
  const Shape padded = {1 << 20, 7, 400, 1};
  EXPECT_TRUE(Walk<1>(shape, {dense}).flat());
  const Walk<1> walk(shape, {padded});
  EXPECT_EQ(walk.inner_extent(), 120000);
  EXPECT_EQ(walk[walk.size() - 1][0], (int64_t{99999} << 20) + 119999);
}

TEST(BoxCopy, CopiesWhatWindowsShareAtAnyAlignment) {
  const Window from = {{1, 0, 16}, {3, 4, 64}};
  for (const Window& to : {from, Window{{0, 1, 0}, {3, 5, 48}}, Window{{2, 2, 19}, {4, 1, 6}},
                           Window{{4, 0, 0}, {2, 2, 2}}}) {
    const Window box = Intersect(from, to);
    const Strided read = Strided::Within(from, box);
    const Strided written = Strided::Within(to, box);
    const BoxCopy copy = {Walk<2>(box.shape, {read.strides, written.strides}), read.first,
                          written.first, 2};
    for (const int skew : {0, 1, 2, 4}) {
      std::vector<uint16_t> source(skew + from.size());
      std::iota(source.begin(), source.end(), 1);
      std::vector<uint16_t> expected(to.size());
      const DeviceArray in(source);
      const DeviceArray out(expected);
      CopyShared(from, source.data() + skew, to, expected.data(), 2);
      ASSERT_EQ(LaunchBoxCopy(nullptr, copy, in.data() + skew, out.data()), cudaSuccess);
      EXPECT_EQ(out.Read(0, to.size()), expected);
    }
  }
}

// Folds parts that are each `count` copies of one of `values`, into the last of them.
template <typename T>
std::vector<T> Fold(Element element, Combiner combiner, const std::vector<T>& values, int count,
                    int skew = 0) {
  std::vector<T> parts(skew);
  for (const T value : values) parts.insert(parts.end(), count, value);
  const DeviceArray array(parts);
  const size_t last = parts.size() - count;
  EXPECT_EQ(LaunchFold(nullptr, element, combiner, values.size(), count, array.data() + skew,
                       array.data() + last),
            cudaSuccess);
  return array.Read(last, count);
}

TEST(Fold, SumsFromFirstToLastAndRoundsOnce) {
  const uint16_t one = FloatToBF16(1);
  for (const int count : {1, 301, 1200}) {
    for (const int skew : {0, 1}) {
      EXPECT_THAT(
          Fold<float>(Element::kF32, Combiner::kSum, {1, 1e9, 1, 1, -1e9, 1, 2, 4}, count, skew),
          Each(7));
      EXPECT_THAT(
          Fold<uint16_t>(Element::kBF16, Combiner::kSum, {FloatToBF16(256), one, one}, count, skew),
          Each(FloatToBF16(258)));
    }
  }
}

TEST(Fold, CoversMoreElementsThanAGridHasThreads) {
  EXPECT_THAT(Fold<int32_t>(Element::kI32, Combiner::kSum, {3, 4}, (1 << 20) + 301), Each(7));
}

TEST(Fold, CombinesEveryTypeInEveryWay) {
  const std::vector<float> floats = {1, -2, 3};
  EXPECT_THAT(Fold(Element::kF32, Combiner::kMax, floats, 1), ElementsAre(3));
  EXPECT_THAT(Fold(Element::kF32, Combiner::kMin, floats, 1), ElementsAre(-2));
  EXPECT_THAT(Fold(Element::kF32, Combiner::kLogSumExp, floats, 1),
              ElementsAre(FloatEq(std::log(std::exp(1) + std::exp(-2) + std::exp(3)))));
  const std::vector<int32_t> ints = {std::numeric_limits<int32_t>::max(), -1, 2};
  EXPECT_THAT(Fold(Element::kI32, Combiner::kSum, ints, 1),
              ElementsAre(std::numeric_limits<int32_t>::min()));
  EXPECT_THAT(Fold(Element::kI32, Combiner::kMax, ints, 1), ElementsAre(ints[0]));
  EXPECT_THAT(Fold(Element::kI32, Combiner::kMin, ints, 1), ElementsAre(-1));
  const std::vector<uint8_t> bools = {1, 0, 1};
  EXPECT_THAT(Fold(Element::kBool, Combiner::kSum, bools, 1), ElementsAre(1));
  EXPECT_THAT(Fold(Element::kBool, Combiner::kMax, bools, 1), ElementsAre(1));
  EXPECT_THAT(Fold(Element::kBool, Combiner::kMin, bools, 1), ElementsAre(0));
}

}  // namespace
}  // namespace weft::runtime::cuda
