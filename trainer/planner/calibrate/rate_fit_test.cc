#include "trainer/planner/calibrate/rate_fit.h"

#include "autograd/testing/status_matchers.h"

namespace weft::trainer {
namespace {

TEST(FitCosts, FindsTheTermsAndKeepsThemFromGoingNegative) {
  const Terms exact = FitCosts({{{1, 10, 0}, 32, 1}, {{2, 1, 4}, 27, 1}, {{5, 0, 1}, 15, 1}});
  EXPECT_THAT(exact, ::testing::Pointwise(::testing::DoubleNear(1e-9), Terms{2, 3, 5}));
  EXPECT_EQ(FitCosts({{{1, 1, 0}, 1, 1}, {{1, 2, 0}, 4, 1}})[0], 0);
}

}  // namespace
}  // namespace weft::trainer
