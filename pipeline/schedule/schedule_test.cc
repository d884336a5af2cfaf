// The validator, the simulator and the CSV form, on schedules small enough to check by eye.
#include "pipeline/schedule/schedule.h"

#include <climits>

#include "autograd/testing/status_matchers.h"
#include "pipeline/schedule/csv.h"
#include "pipeline/schedule/named.h"
#include "pipeline/schedule/simulate.h"

namespace weft::pipeline {
namespace {

using enum ActionKind;

constexpr std::string_view kClean = "0F0,0F1,0B0,0B1\n1F0,1I0,1F1,1I1,1W0,1W1\n";

TEST(CsvTest, ReadsAFileHoweverItWasSaved) {
  for (const std::string_view text : std::initializer_list<std::string_view>{
           kClean, "\uFEFF0F0,0F1,,,0B0,0B1\r\n,1F0,1I0,1F1,1I1,1W0,1W1\r\n,,,,\r\n\r\n",
           "0F0,0F1,0B0,0B1\r\r\n1F0,1I0,1F1,1I1,1W0,1W1\r\r\n",
           "sep=;\n0f0; 0f1 ;;0b0;0b1;;\r1f0;1i0;1f1;1i1;1w0;1w1",
           "\"0F0\"\t\"0F1\"\t\"\"\t0B0\t0B1\u00A0\n\t1F0\t1I0\t1F1\t1I1\t1W0\t1W1",
           "# by hand\n0F0  0F1  0B0  0B1\n1F0 1I0 1F1 1I1 1W0 1W1",
           "\"0F0,0F1,0B0,0B1\"\n\"1F0,1I0,1F1,1I1,1W0,1W1\"",
           "0F0,(0F1;0B0)OVERLAP_F_B,0B1\n1F0,1I0,(1F1;1I1)OVERLAP_F_B,1W0,1W1",
           "0F0;(0f1; 0b0)overlap_f_b;0B1\n1F0;1I0;\"(1F1;1I1)OVERLAP_F_B\";1W0;1W1",
           ("0UNSHARD,0F0,0SEND_F0,0F1,0RECV_B0,0B0,0B1,0REDUCE_GRAD,0RESHARD\n"
            "1RECV_F0,1F0,1I0,1SEND_B0,1F1,1I1,1W0,1W1")}) {
    SCOPED_TRACE(text);
    ASSERT_OK_AND_ASSIGN(const Schedule schedule, ParseScheduleCsv(text));
    EXPECT_EQ(ScheduleToCsv(schedule), kClean);
  }
}

TEST(CsvTest, NamesTheRowTheCellAndTheReason) {
  const auto expect = [](std::string_view text, std::string_view message) {
    EXPECT_THAT(ParseScheduleCsv(text), FailsWith(message));
  };
  expect("0F0,,0w0,0I0", "row 1, cell 3 (0w0): it comes before 0I0");
  expect("sep=;\n\n;0B0;0F0", "row 3, cell 2 (0B0): it comes before 0F0");
  expect("0F0,0I0", "cell 2 (0I0): its other half, 0W0, is missing");
  expect("0F0,0W0", "cell 2 (0W0): it needs 0I0, which is missing");
  expect("0F0,0F1,0B1", "cell 1 (0F0): its backward is missing");
  expect("0F0,0B0,0F0", "cell 3 (0F0): 0F0 appears twice");
  expect("0F0,0B0,0I0,0W0", "cell 3 (0I0): 0B0 does this too");
  expect("0F0,0B0\n0F1,0B1", "row 2, cell 1 (0F1): stage 0 is on two ranks");
  expect("0F0,0B0\n2F0,2B0", "row 2, cell 1 (2F0): stage 1 is missing");
  expect("0F0,0F1,0B0,0B1\n1F0,1B0", "row 2, cell 1 (1F0): stage 1 is missing microbatch 1");
  expect("0F0,0B0\n1UNSHARD", "row 2: it has no F, I, W or B");
  expect(",,\n", "the schedule is empty");
  for (const std::string_view cell : {"0X0", "F0", "0F", "-1F0", "0FI0", "0F0.5", "(0F0;0B0"})
    expect(absl::StrCat("0F0,", cell), absl::StrCat("cell 2 (", cell, "): expected a stage"));
}

TEST(CsvTest, SpellsOutACycle) {
  // The first rank is stuck too, but is not in the cycle.
  EXPECT_THAT(ParseScheduleCsv("0F0,0F1,0B0,0B1\n1F0,1B0,1F1,1B1\n2F0,2F1,2I0,2W0,2B1"),
              FailsWith("row 2, cell 2 (1B0): a cycle would hang here: 1B0 needs 2I0, which comes "
                        "after 2F1; 2F1 needs 1F1, which comes after 1B0"));
  EXPECT_THAT(ParseScheduleCsv("1F0,0F0,1B0,0B0"),
              FailsWith("cell 1 (1F0): a cycle would hang here: 1F0 needs 0F0"));
}

TEST(CsvTest, HugeNumbersCostNothing) {
  EXPECT_THAT(ParseScheduleCsv("99999999999999999999F0"), FailsWith("stages go from 0"));
  EXPECT_THAT(ParseScheduleCsv("0F4294967296"), FailsWith("microbatches go from 0"));
  EXPECT_THAT(ParseScheduleCsv("0F999999,0B999999\n4000F0,4000B0"), FailsWith("no 0F0"));
}

TEST(CsvTest, StopsAtItsLimits) {
  const auto repeated = [](std::string_view part, int count) {
    std::string text;
    while (count-- > 0) text += part;
    return text;
  };
  EXPECT_THAT(ParseScheduleCsv(repeated("0F0\n", 5000)),
              FailsWith("row 4097, cell 1 (0F0): the schedule is too large"));
  EXPECT_THAT(ParseScheduleCsv(repeated("0F0,", 3'200'000)),
              FailsWith("cell 3145729 (0F0): the schedule is too large"));
}

TEST(ValidateTest, NamesTheRankAndTheAction) {
  EXPECT_THAT(ValidateSchedule({}), FailsWith("no actions"));
  EXPECT_THAT(ValidateSchedule({{{{-1, kForward, 0}}}}), FailsWith("rank 0, action -1F0: stages"));
  EXPECT_THAT(ValidateSchedule({{{{0, kForward, INT_MAX}}}}), FailsWith("microbatches go from"));
}

TEST(SimulateTest, TimesAndMemory) {
  const Simulation simulation =
      Simulate(ParseScheduleCsv(kClean).value(), {{{1, 2, 3, 1, 0}, {2, 1, 4, 4, 3}}, 0.5});
  // Rank 1 runs from 1.5 without a gap. Its first I ends at 4.5, and its second at 7.5.
  EXPECT_EQ(simulation.rows[0][2].start, 5);
  EXPECT_EQ(simulation.rows[0][3].end, 15);
  EXPECT_EQ(simulation.makespan, 15.5);
  EXPECT_EQ(simulation.span, 15);
  EXPECT_DOUBLE_EQ(simulation.bubble, (3 + 1) / 30.0);
  EXPECT_EQ(simulation.peak_memory, 7);
  EXPECT_EQ(ScheduleToCsv({{simulation.order}}), "0F0,0F1,1F0,1I0,1F1,1I1,0B0,1W0,0B1,1W1\n");
}

TEST(SimulateTest, TakesAnyPlacementAndOrderAndChargesOnlyForCrossings) {
  const Schedule schedule =
      ParseScheduleCsv("1F1,2F1,2B1,1B1,1F0,2F0,2B0,1B0\n0F1,0F0,0B0,0B1").value();
  EXPECT_THAT(schedule.Placement(), ::testing::ElementsAre(1, 0, 0));
  EXPECT_EQ(Simulate(schedule, {std::vector<StageCost>(3), 10}).makespan, 1 + 10 + 12 + 10 + 4);
}

TEST(SimulateTest, OrderCanRunOnOneRankEvenAtNoCost) {
  for (const std::string_view name : ScheduleNames()) {
    for (const StageCost& cost : {StageCost{0, 0, 0}, StageCost{1, 0, 2}}) {
      const Schedule schedule = MakeSchedule(name, {3, 5}).value();
      const std::vector<Action> order =
          Simulate(schedule, {std::vector(schedule.stages(), cost)}).order;
      EXPECT_OK(ValidateSchedule({{order}})) << name;
      const std::vector<int> placement = schedule.Placement();
      std::vector<std::vector<Action>> rows(3);
      for (const Action& action : order) rows[placement[action.stage]].push_back(action);
      EXPECT_EQ(rows, schedule.rows) << name;
    }
  }
}

}  // namespace
}  // namespace weft::pipeline
