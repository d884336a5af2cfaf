#include "pipeline/schedule/named.h"

#include <array>
#include <cmath>
#include <random>

#include "autograd/testing/status_matchers.h"
#include "pipeline/schedule/csv.h"

namespace weft::pipeline {
namespace {

using ::testing::ElementsAre;

// Tables 5 and 9 of Qi et al., "Zero Bubble Pipeline Parallelism". Rates are in 1/10000.
struct PaperRow {
  int ranks, microbatches;
  double f, i, w, comm, w_holds;
  int one_f_one_b, h1, h2,
      auto_2p;  // With memory for `ranks` forwards, the paper's search ties h1.
};
constexpr std::array<PaperRow, 12> kPaper = {{
    {8, 24, 18.522, 18.086, 9.337, 0.601, 0.366412, 2431, 1585, 1083, 433},
    {8, 32, 18.513, 18.086, 9.331, 0.626, 0.366412, 1985, 1242, 837, 39},
    {8, 64, 18.546, 18.097, 9.321, 0.762, 0.366412, 1240, 674, 444, 26},
    {8, 24, 29.718, 29.444, 19.927, 0.527, 0.432432, 2347, 1323, 698, 29},
    {8, 32, 29.802, 29.428, 19.530, 0.577, 0.432432, 1898, 1045, 559, 22},
    {8, 64, 29.935, 29.621, 19.388, 0.535, 0.432432, 1091, 554, 294, 10},
    {16, 48, 11.347, 11.248, 8.132, 0.377, 0.432432, 2552, 1397, 672, 66},
    {16, 64, 11.307, 11.254, 8.101, 0.379, 0.432432, 2082, 1088, 516, 54},
    {16, 128, 11.325, 11.308, 8.109, 0.378, 0.432432, 1251, 576, 266, 28},
    {32, 96, 10.419, 10.207, 7.715, 0.408, 0.432432, 2646, 1421, 641, 38},
    {32, 128, 10.408, 10.204, 7.703, 0.408, 0.432432, 2168, 1106, 490, 29},
    {32, 256, 10.402, 10.248, 7.698, 0.460, 0.432432, 1352, 594, 257, 18},
}};

ScheduleRequest RequestFor(const PaperRow& row) {
  return {
      .ranks = row.ranks,
      .microbatches = row.microbatches,
      .costs = {std::vector(row.ranks, StageCost{row.f, row.i, row.w, 1, row.w_holds}), row.comm}};
}

Simulation Play(std::string_view name, ScheduleRequest request) {
  const Schedule schedule = MakeSchedule(name, request).value();
  EXPECT_OK(ValidateSchedule(schedule));
  request.costs.stages.resize(schedule.stages());
  return Simulate(schedule, request.costs);
}

int64_t Rate(const Simulation& simulation) { return std::lround(simulation.bubble * 1e4); }

TEST(NamedTest, EveryScheduleIsValidAtEverySize) {
  for (const std::string_view name : ScheduleNames()) {
    std::vector<std::optional<int>> chunk_counts = {std::nullopt};
    if (name == "gpipe" || name == "interleaved") chunk_counts = {1, 2, 3, 5};
    const int most_ranks = name == "zb-auto" ? 4 : 9;
    for (const std::optional<int> chunks : chunk_counts) {
      for (int ranks = 1; ranks <= most_ranks; ++ranks) {
        for (int microbatches = 1; microbatches <= 4 * ranks + 1; ++microbatches) {
          SCOPED_TRACE(absl::StrCat(name, " ", ranks, " ", microbatches, " ", chunks.value_or(0)));
          ASSERT_OK_AND_ASSIGN(const Schedule schedule,
                               MakeSchedule(name, {ranks, microbatches, chunks}));
          ASSERT_OK(ValidateSchedule(schedule));
          EXPECT_EQ(schedule.microbatches(), microbatches);
          EXPECT_EQ(schedule.Placement(), PlacementOf(name, ranks, chunks).value());
          EXPECT_EQ(ParseScheduleCsv(ScheduleToCsv(schedule)).value().rows, schedule.rows);
        }
      }
    }
  }
}

TEST(NamedTest, Placements) {
  EXPECT_THAT(PlacementOf("1f1b", 3, {}).value(), ElementsAre(0, 1, 2));
  EXPECT_THAT(PlacementOf("interleaved", 3, {}).value(), ElementsAre(0, 1, 2, 0, 1, 2));
  EXPECT_THAT(PlacementOf("zb-v", 3, 2).value(), ElementsAre(0, 1, 2, 2, 1, 0));
}

TEST(NamedTest, HandcraftedSchedulesHaveThePapersRates) {
  for (const PaperRow& row : kPaper) {
    EXPECT_EQ(Rate(Play("1f1b", RequestFor(row))), row.one_f_one_b);
    EXPECT_EQ(Rate(Play("zb-h1", RequestFor(row))), row.h1);
    EXPECT_EQ(Rate(Play("zb-h2", RequestFor(row))), row.h2);
  }
}

TEST(NamedTest, IdleTimeAndMemoryAtEqualCosts) {
  for (int p = 2; p <= 8; ++p) {
    const auto expect = [p](std::string_view name, int chunks, int idle, int memory) {
      const int microbatches = 3 * p;
      const Simulation simulation = Play(name, {p, microbatches});
      EXPECT_EQ(simulation.span, 3 * chunks * microbatches + idle) << name << " on " << p;
      EXPECT_EQ(simulation.peak_memory, memory) << name << " on " << p;
    };
    expect("gpipe", 1, 3 * (p - 1), 3 * p);
    expect("1f1b", 1, 3 * (p - 1), p);
    expect("interleaved", 2, 3 * (p - 1), 3 * p - 1);
    expect("zb-h1", 1, p - 1, p);
    expect("zb-h2", 1, 0, 2 * p - 1);
    expect("zb-v", 2, 0, 2 * p);
    // DeepSeek gives (p - 1)(F&B + B - 3W), for a pair F&B that sends nothing until it ends.
    // Here its F sends at once, which makes the pair count as 2 and not 3.
    expect("dualpipe-v", 2, p - 1, 2 * p + 1);
  }
}

TEST(NamedTest, SearchMatchesOrBeatsThePaper) {
  for (const PaperRow& row : kPaper) {
    for (const int limit : {row.ranks, 2 * row.ranks}) {
      SCOPED_TRACE(absl::StrCat(row.ranks, " ranks, ", row.microbatches, ", limit ", limit));
      ScheduleRequest request = RequestFor(row);
      request.memory_limit = limit;
      const Simulation simulation = Play("zb-auto", request);
      EXPECT_LE(Rate(simulation), limit == row.ranks ? row.h1 : row.auto_2p);
      EXPECT_LE(simulation.peak_memory, limit);
    }
  }
}

TEST(NamedTest, SearchKeepsToItsLimitAndNeverLosesOnUnevenStages) {
  std::mt19937 random(1);
  const auto draw = [&] { return random() % 4 == 0 ? 0 : (1 + random() % 40) / 10.0; };
  for (int trial = 0; trial < 150; ++trial) {
    SCOPED_TRACE(trial);
    ScheduleRequest request = {1 + trial % 6, static_cast<int>(1 + random() % 14)};
    request.costs = {std::vector<StageCost>(request.ranks), draw() / 4};
    double largest = 0;
    for (StageCost& stage : request.costs.stages) {
      stage = {draw(), draw(), draw(), draw(), draw()};
      largest = std::max(largest, stage.memory);
    }
    request.memory_limit = largest * (1 + 2 * draw());
    const Simulation found = Play("zb-auto", request);
    EXPECT_LE(found.peak_memory, *request.memory_limit);
    for (const std::string_view name : {"1f1b", "zb-h1", "zb-h2"}) {
      const Simulation fixed = Play(name, request);
      if (fixed.peak_memory > *request.memory_limit) continue;
      EXPECT_LE(found.span, fixed.span + 1e-6) << name;
    }
  }
}

TEST(NamedTest, RefusesWhatItCannotMake) {
  EXPECT_THAT(MakeSchedule("zb", {}), FailsWith("named zb; there are gpipe, 1f1b, interleaved"));
  EXPECT_THAT(MakeSchedule("zb-v", {2, 4, 1}), FailsWith("zb-v always has chunks = 2, not 1"));
  EXPECT_THAT(MakeSchedule("1f1b", {2, 4, 2}), FailsWith("1f1b always has chunks = 1, not 2"));
  EXPECT_THAT(MakeSchedule("gpipe", {2, 4, 0}), FailsWith("chunks must be at least 1"));
  EXPECT_THAT(MakeSchedule("gpipe", {0, 4}), FailsWith("at least 1 rank"));
  EXPECT_THAT(MakeSchedule("gpipe", {2, 0}), FailsWith("at least 1 microbatch"));
  EXPECT_THAT(MakeSchedule("gpipe", {1 << 30, 1, 1 << 30}), FailsWith("the most is 4096"));
  EXPECT_THAT(MakeSchedule("gpipe", {4, 1 << 30}), FailsWith("too many for 4 stages"));
  EXPECT_THAT(MakeSchedule("zb-auto", {.memory_limit = 0.5}), FailsWith("less than one forward"));
  EXPECT_THAT(MakeSchedule("zb-auto", {.costs = {{{}, {}}}}), FailsWith("for 2 stages, not 1"));
  EXPECT_THAT(MakeSchedule("zb-auto", {.costs = {.comm = NAN}}), FailsWith("must be finite"));
}

}  // namespace
}  // namespace weft::pipeline
