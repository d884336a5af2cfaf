#include "runtime/testing/math_checks.h"

#include <algorithm>
#include <cmath>
#include <memory>

#include "hwy/targets.h"

namespace weft::runtime {
namespace {

constexpr unsigned char kNanByte = 0xff;
constexpr int64_t kGuardBytes = 4096;

}  // namespace

std::vector<MathSetup> MathSetups() {
  std::vector<MathSetup> setups;
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    for (const int threads : {1, 3}) setups.push_back({.target = target, .threads = threads});
  }
  return setups;
}

MathTest::MathTest() : pool_(GetParam().threads) {
  hwy::SetSupportedTargetsForTest(GetParam().target);
}

MathTest::~MathTest() {
  CheckGuard();
  hwy::SetSupportedTargetsForTest(0);
}

FloatArray MathTest::Random(int64_t count, float limit) {
  FloatArray values(count);
  for (float& value : values) value = (2 * UnitUniform(random_[draws_++]) - 1) * limit;
  return values;
}

std::vector<int32_t> MathTest::RandomInts(int64_t count, int32_t low, int32_t high) {
  std::vector<int32_t> values(count);
  for (int32_t& value : values)
    value = low + static_cast<int32_t>(random_[draws_++] % (high - low));
  return values;
}

void* MathTest::Workspace(int64_t bytes) {
  CheckGuard();
  workspace_.assign(kWorkspaceAlignment + bytes + kGuardBytes, kNanByte);
  void* start = workspace_.data();
  size_t space = workspace_.size();
  std::align(kWorkspaceAlignment, bytes, start, space);
  guard_ = space - bytes;
  return start;
}

void MathTest::CheckGuard() const {
  const auto guard = static_cast<ptrdiff_t>(guard_);
  EXPECT_EQ(std::count(workspace_.end() - guard, workspace_.end(), kNanByte), guard)
      << "the workspace was overrun";
}

testing::AssertionResult MathTest::Near(const FloatArray& actual, const DoubleArray& expected,
                                        double tolerance) {
  if (actual.size() != expected.size()) return testing::AssertionFailure() << "the sizes differ";
  for (size_t i = 0; i < actual.size(); ++i) {
    const double got = actual[i];
    const double want = expected[i];
    const bool near = std::isfinite(want) ? std::abs(got - want) <= tolerance * (1 + std::abs(want))
                                          : got == want || (std::isnan(got) && std::isnan(want));
    if (!near)
      return testing::AssertionFailure() << "element " << i << " is " << got << ", not " << want
                                         << " (off by " << got - want << ")";
  }
  return testing::AssertionSuccess();
}

}  // namespace weft::runtime
