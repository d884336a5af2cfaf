#include <string>
#include <vector>

#include "autograd/testing/status_matchers.h"
#include "trainer/io/json.h"
#include "trainer/testing/run_weft.h"
#include "trainer/testing/scratch_files.h"

namespace weft::trainer {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::StartsWith;

Outcome RunSchedule(std::vector<std::string> arguments) {
  arguments.insert(arguments.begin(), "schedule");
  return RunWeft(arguments);
}

Json Report(std::vector<std::string> arguments) {
  arguments.emplace_back("--json");
  const Outcome outcome = RunSchedule(arguments);
  EXPECT_EQ(outcome.exit_status, 0) << outcome.err;
  return ParseJson(outcome.out).value();
}

void ExpectScheduleRefusal(const std::vector<std::string>& arguments, const std::string& message) {
  const Outcome outcome = RunSchedule(arguments);
  EXPECT_EQ(outcome.exit_status, 2) << message;
  EXPECT_THAT(outcome.err, HasSubstr(message));
  EXPECT_EQ(outcome.out, "");
}

TEST(ScheduleCommandTest, DrawsAndScores) {
  const Outcome outcome = RunSchedule({"1f1b", "--memory_limit=3"});
  EXPECT_EQ(outcome.exit_status, 0);
  EXPECT_THAT(outcome.out,
              StartsWith("1f1b: 4 ranks, 4 stages, 8 microbatches\n\nrank 0    F0 F1"));
  EXPECT_THAT(outcome.out, HasSubstr("makespan     33\nspan         33\nbubble       27.27%\n"
                                     "peak memory  4, over the limit of 3\n"));
  EXPECT_THAT(outcome.out, Not(HasSubstr("\x1b")));
}

// The first row of table 5 of Qi et al., "Zero Bubble Pipeline Parallelism".
TEST(ScheduleCommandTest, EveryCostReachesTheSchedule) {
  const auto score = [](const std::string& name, std::string_view key) {
    const Json report =
        Report({name, "--ranks=8", "--microbatches=24", "--f=18.522", "--i=18.086", "--w=9.337",
                "--comm=0.601", "--w_holds=0.37", "--memory_limit=16"});
    return *report.Find(key)->number();
  };
  EXPECT_NEAR(score("zb-h2", "bubble"), 0.1083, 0.00005);
  EXPECT_LT(score("zb-auto", "bubble"), 0.04335);
  EXPECT_LE(score("zb-auto", "peak_memory"), 16);
  const ScratchFolder folder;
  const std::string late_w = folder.Write("late_w.csv", "0F0,0I0,0F1,0W0,0B1");
  EXPECT_EQ(Report({late_w, "--w_holds=0.25"}).Find("peak_memory")->number(), 1.25);
}

TEST(ScheduleCommandTest, ReadsBackWhatItWrote) {
  const ScratchFolder folder;
  const std::string csv = folder.Path("s.csv");
  const std::string svg = folder.Path("s.svg");
  const Json made = Report({"interleaved", "--chunks=3", "--csv=" + csv, "--svg=" + svg});
  EXPECT_EQ(made.Find("stages")->integer(), 12);
  EXPECT_EQ(ContentsOf(csv), *made.Find("csv")->string());
  EXPECT_THAT(ContentsOf(svg), HasSubstr("<title>11B7: "));
  EXPECT_EQ(Report({csv, "--ranks=4", "--chunks=3"}).Dump(), made.Dump());
  ExpectScheduleRefusal({csv, "--ranks=2"}, "s.csv has 4");
  ExpectScheduleRefusal({csv, "--microbatches=2"}, "s.csv has 8");
  ExpectScheduleRefusal({csv, "--chunks=2"}, "s.csv has 3");
}

TEST(ScheduleCommandTest, ReadsUtf16AndPointsAtABadCell) {
  const ScratchFolder folder;
  std::string utf16 = "\xFF\xFE";
  for (const char letter : std::string_view("0f0\t\t0b0\r\n")) utf16 += {letter, '\0'};
  EXPECT_EQ(*Report({folder.Write("wide.txt", utf16)}).Find("csv")->string(), "0F0,0B0\n");
  ExpectScheduleRefusal({folder.Write("bad.csv", "0F0,,0W0,0I0\n")},
                        "bad.csv: row 1, cell 3 (0W0): it comes before 0I0");
  ExpectScheduleRefusal({folder.Path("none.csv")}, "none.csv");
}

TEST(ScheduleCommandTest, RefusesBadFlags) {
  ExpectScheduleRefusal({}, "name a schedule");
  ExpectScheduleRefusal({"zb"}, "there are gpipe, 1f1b");
  ExpectScheduleRefusal({"zb-v", "--chunks=1"}, "always has chunks = 2");
  ExpectScheduleRefusal({"zb-auto", "--memory_limit=0"}, "less than one forward");
  ExpectScheduleRefusal({"1f1b", "--ranks=4000", "--microbatches=1000000"}, "too many");
  ExpectScheduleRefusal({"1f1b", "--svg="}, "need a file");
  for (const char* flag : {"--ranks=0", "--ranks=99999999999", "--microbatches=-1", "--f=nan",
                           "--i=-1", "--w=1e+300", "--w_holds=1.5", "--colour"})
    ExpectScheduleRefusal({"1f1b", flag}, flag);
}

}  // namespace
}  // namespace weft::trainer
