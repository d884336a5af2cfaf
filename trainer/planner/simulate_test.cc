#include "trainer/planner/simulate.h"

#include <algorithm>
#include <cmath>
#include <string>
#include <vector>

#include "autograd/testing/meaning.h"
#include "autograd/testing/status_matchers.h"
#include "runtime/plan/planner.h"
#include "trainer/planner/calibrate/rate_fit.h"

namespace weft {
namespace {

class NoWorkspace : public Device {
  absl::StatusOr<int64_t> WorkspaceBytes(const Node&, int) const override { return 0; }
};

// Each op takes a second, and so does sending 4,000 bytes.
SimulatedStep Simulated(const std::string& text, const std::vector<int>& ranks,
                        double compute_share = 0) {
  const Machine machine = {.gpu = true,
                           .compute = {1, INFINITY, INFINITY, INFINITY},
                           .within_host = {0, 4000, compute_share}};
  const auto graph = MustParse(text);
  const std::vector<Plan> plans = PlanProgramsOn({graph.get()}, ranks, NoWorkspace()).value();
  std::vector<const Plan*> pointers(plans.size());
  std::ranges::transform(plans, pointers.begin(), [](const Plan& plan) { return &plan; });
  return SimulateStep(pointers, 0, MachineCosts(machine, {.ranks = graph->mesh().size()})).value();
}

constexpr char kSumBesideAnOp[] = R"(mesh [dp=2]
partitioned
%g = input : f32[3000]<_ | sum dp>
%x = input : f32[4]
%s = all_reduce %g : f32[3000]
%y = exp %x
%z = exp %y
%w = wait %s
output w = %w
output z = %z)";

TEST(Simulate, ComputeHidesATransferUnlessThatTakesItsCore) {
  const SimulatedStep hidden = Simulated(kSumBesideAnOp, {0});
  EXPECT_EQ(hidden.seconds, 3);
  EXPECT_EQ(hidden.ranks[0].compute_s, 2);
  EXPECT_EQ(hidden.ranks[0].exposed_s, 1);
  EXPECT_EQ(Simulated(kSumBesideAnOp, {0}, 1).seconds, 5);
}

TEST(Simulate, WaitingForAnotherStageIsIdleTime) {
  const SimulatedStep step = Simulated(R"(mesh [pp=2]
mesh @a [pp=1] ranks [0]
mesh @b [pp=1] ranks [1]
partitioned
%x = input : f32[2000]<@a _>
%y = exp %x : f32[2000]<@a _>
%s = send %y : f32[2000]<@b _>
%w = wait %s : f32[2000]<@b _>
%z = exp %w : f32[2000]<@b _>
output z = %z)",
                                       {0, 1});
  EXPECT_EQ(step.seconds, 4);
  EXPECT_EQ(step.ranks[1].idle_s, 1);
  EXPECT_EQ(step.ranks[1].exposed_s, 2);
  EXPECT_EQ(step.ranks[1].compute_s, 1);
}

TEST(FitCosts, FindsTheTermsAndKeepsThemFromGoingNegative) {
  const Terms exact = FitCosts({{{1, 10, 0}, 32, 1}, {{2, 1, 4}, 27, 1}, {{5, 0, 1}, 15, 1}});
  EXPECT_THAT(exact, ::testing::Pointwise(::testing::DoubleNear(1e-9), Terms{2, 3, 5}));
  EXPECT_EQ(FitCosts({{{1, 1, 0}, 1, 1}, {{1, 2, 0}, 4, 1}})[0], 0);
}

}  // namespace
}  // namespace weft
