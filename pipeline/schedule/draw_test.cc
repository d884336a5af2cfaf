#include "pipeline/schedule/draw.h"

#include <algorithm>

#include "absl/strings/str_split.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "pipeline/schedule/named.h"

namespace weft::pipeline {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

Simulation SimulateNamed(std::string_view name, int ranks, int microbatches, StageCost cost = {}) {
  const Schedule schedule = MakeSchedule(name, {ranks, microbatches}).value();
  return Simulate(schedule, {std::vector(schedule.stages(), cost)});
}

TEST(DrawTest, NamesTheActionsOfASmallSchedule) {
  EXPECT_EQ(DrawAsText(SimulateNamed("1f1b", 2, 2)),
            "rank 0    F0 F1 ......B0    ...B1    \n"
            "rank 1    ...F0 B0    F1 B1    ......\n"
            "time      0                         9\n"
            "\n"
            "F forward   B backward   . idle\n");
  EXPECT_THAT(DrawAsText(SimulateNamed("zb-v", 1, 1)), HasSubstr("F0 f0 i0 w0 I0 W0"));
  EXPECT_THAT(DrawAsText(SimulateNamed("1f1b", 2, 2), {.colour = true}),
              HasSubstr("mF0 F1 \x1b[0m..."));
}

TEST(DrawTest, ALongScheduleShowsEachKindInProportion) {
  const std::string text = DrawAsText(SimulateNamed("1f1b", 1, 1000), {100});
  const std::string row = text.substr(0, text.find('\n'));
  EXPECT_EQ(std::ranges::count(row, 'F'), 30);
  EXPECT_EQ(std::ranges::count(row, 'B'), 60);
}

TEST(DrawTest, AnyScheduleFitsOnAScreen) {
  for (const int ranks : {1, 4, 8, 32, 200}) {
    for (const int microbatches : {1, 8, 24, 300}) {
      for (const StageCost& cost : {StageCost{}, {18.5, 0, 9.3}, {1e9, 1, 1e-9}, {0, 0, 0}}) {
        const std::vector<std::string> lines = absl::StrSplit(
            DrawAsText(SimulateNamed("zb-v", ranks, microbatches, cost), {80}), '\n');
        EXPECT_LE(lines.size(), 56);
        for (const std::string& line : lines) EXPECT_LE(line.size(), 80) << line;
      }
    }
  }
}

TEST(DrawTest, SvgHasABoxForEachActionThatTakesTime) {
  const std::string svg = DrawAsSvg(SimulateNamed("zb-h1", 2, 1, {1, 0, 2}), "a <b> & c");
  EXPECT_THAT(svg, HasSubstr("a &lt;b&gt; &amp; c"));
  EXPECT_THAT(svg, HasSubstr(R"(<rect x="436" y="72" width="359" height="24" fill="#6cc08b">)"
                             "<title>1W0: 2 to 4</title>"));
  EXPECT_THAT(svg, Not(HasSubstr("1I0")));
  EXPECT_THAT(DrawAsSvg(SimulateNamed("1f1b", 2, 2, {0, 0, 0}), ""), Not(HasSubstr("nan")));
}

}  // namespace
}  // namespace weft::pipeline
