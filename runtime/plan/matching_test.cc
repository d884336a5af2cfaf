#include "runtime/plan/matching.h"

#include <memory>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "autograd/testing/meaning.h"
#include "autograd/testing/status_matchers.h"
#include "runtime/plan/planner.h"

namespace weft::runtime {
namespace {

class NoWorkspace : public Device {
  absl::StatusOr<int64_t> WorkspaceBytes(const Node&, int) const override { return 0; }
};

// Rank r of a 2 x 2 mesh runs the collectives that `programs[r]` spells: `a` and `b` sum over that
// axis, `A` sums a longer tensor over `a`, and `.` is the wait for the oldest that is pending.
absl::Status Check(const std::vector<std::string>& programs) {
  std::vector<std::unique_ptr<Graph>> graphs;
  std::vector<Plan> plans;
  for (const std::string& program : programs) {
    std::string text =
        "mesh [a=2, b=2]\npartitioned\n%a = input : f32[]<| sum a>\n%b = input : f32[]<| sum "
        "b>\n%A = input : f32[3]<_ | sum a>\n";
    int started = 0;
    int finished = 0;
    for (const char letter : program) {
      if (letter == '.') {
        absl::StrAppend(&text, "%w", finished, " = wait %s", finished, "\n");
        ++finished;
      } else {
        absl::StrAppend(&text, "%s", started++, " = all_reduce %", std::string(1, letter), "\n");
      }
    }
    graphs.push_back(autograd::MustParse(text));
    WEFT_ASSIGN_OR_RETURN(Plan plan, PlanPrograms({graphs.back().get()},
                                                  static_cast<int>(plans.size()), NoWorkspace()));
    plans.push_back(std::move(plan));
  }
  return CheckCollectivesMatch(plans);
}

TEST(Matching, AcceptsOneOrderOnAllRanks) {
  EXPECT_OK(Check(std::vector<std::string>(4, "a.b.A.")));
  EXPECT_OK(Check(std::vector<std::string>(4, "abA...b.")));
}

TEST(Matching, TakesRanksWithoutPlansToFollowTheirPeers) {
  EXPECT_OK(Check({"a.b.", "a.b."}));
  EXPECT_THAT(Check({"a.b.", "a."}), FailsWith("would hang: rank 0 is in"));
}

TEST(Matching, FindsACycle) {
  EXPECT_THAT(
      Check({"a.b.", "b.a.", "b.a.", "a.b."}),
      FailsWith("would hang: rank 0 is in line 6: all_reduce(f32[]<| sum a>) with ranks 0,2"));
}

TEST(Matching, FindsAMissingCall) {
  EXPECT_THAT(Check({"a.", "a.", "a.", ""}), FailsWith("would hang: rank 1 is in"));
}

TEST(Matching, FindsCallsThatDiffer) {
  EXPECT_THAT(Check({"a.", "a.", "A.", "a."}), FailsWith("collectives do not match"));
}

}  // namespace
}  // namespace weft::runtime
