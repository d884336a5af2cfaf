#include "pipeline/schedule/pairs.h"

#include <algorithm>
#include <vector>

#include "autograd/testing/status_matchers.h"
#include "pipeline/schedule/named.h"

namespace weft::pipeline {
namespace {

// Whether the action's input from another stage is among `done`.
bool HasItsInput(const Action& action, int stages, const std::vector<Action>& done) {
  const bool forward = action.kind == ActionKind::kForward;
  const int source = action.stage + (forward ? -1 : 1);
  if (action.kind == ActionKind::kWeight || source < 0 || source == stages) return true;
  return std::ranges::any_of(done, [&](const Action& each) {
    return each.stage == source && each.microbatch == action.microbatch &&
           each.kind != ActionKind::kWeight && (each.kind == ActionKind::kForward) == forward;
  });
}

TEST(PairedTurns, KeepEachRowAndEveryDependencyOfDualPipeV) {
  for (int ranks = 1; ranks <= 5; ++ranks) {
    for (int microbatches = 1; microbatches <= 4 * ranks; ++microbatches) {
      SCOPED_TRACE(absl::StrCat(ranks, " ranks, ", microbatches, " microbatches"));
      ASSERT_OK_AND_ASSIGN(
          const Schedule schedule,
          MakeSchedule("dualpipe-v", {.ranks = ranks, .microbatches = microbatches}));
      const std::vector<int> placement = schedule.Placement();
      std::vector<std::vector<Action>> rows(ranks);
      std::vector<Action> done;
      int pairs = 0;
      for (const auto& [action, partner] :
           PairedTurns(schedule, {std::vector<StageCost>(schedule.stages())})) {
        std::vector<Action> actions = {action};
        if (partner) actions.push_back(*partner);
        for (const Action& each : actions) {
          EXPECT_TRUE(HasItsInput(each, schedule.stages(), done)) << each.ToString();
          rows[placement[action.stage]].push_back(each);
        }
        done.insert(done.end(), actions.begin(), actions.end());
        pairs += partner ? 1 : 0;
      }
      EXPECT_TRUE(rows == schedule.rows);
      // Past the first 2 * ranks microbatches, every forward has a partner.
      EXPECT_GE(pairs, 2 * ranks * (microbatches - 2 * ranks));
    }
  }
}

}  // namespace
}  // namespace weft::pipeline
