// What the tests of the math routines share.
#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <vector>

#include "autograd/base/random.h"
#include "gtest/gtest.h"
#include "runtime/cpu/math/thread_pool.h"

namespace weft::runtime {

using FloatArray = std::vector<float>;
using DoubleArray = std::vector<double>;

inline constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
inline constexpr float kInf = std::numeric_limits<float>::infinity();

// An instruction set, as Highway numbers them, and a number of threads.
struct MathSetup {
  int64_t target;
  int threads;
};

// Each instruction set that is compiled and that this machine runs, with 1 and with 3 threads.
std::vector<MathSetup> MathSetups();

class MathTest : public testing::TestWithParam<MathSetup> {
 protected:
  MathTest();
  ~MathTest() override;

  // The next seeded numbers: uniform in [-limit, limit), and in [low, high).
  FloatArray Random(int64_t count, float limit = 1);
  std::vector<int32_t> RandomInts(int64_t count, int32_t low, int32_t high);

  // Exactly `bytes` of NaNs, until the next call. The test fails if what follows is overwritten.
  void* Workspace(int64_t bytes);

  // Holds each element within tolerance * (1 + |expected|), and to the same NaNs and infinities.
  static testing::AssertionResult Near(const FloatArray& actual, const DoubleArray& expected,
                                       double tolerance);

  ThreadPool& pool() { return pool_; }

 private:
  void CheckGuard() const;

  ThreadPool pool_;
  RandomStream random_{1, 2, 3};
  uint64_t draws_ = 0;
  std::vector<unsigned char> workspace_;
  size_t guard_ = 0;
};

}  // namespace weft::runtime
