#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <iostream>
#include <optional>
#include <vector>

#include "absl/strings/numbers.h"
#include "autograd/base/status.h"
#include "pipeline/schedule/csv.h"
#include "pipeline/schedule/draw.h"
#include "pipeline/schedule/named.h"
#include "trainer/cli/arguments.h"
#include "trainer/cli/commands.h"
#include "trainer/cli/printable.h"
#include "trainer/io/file.h"
#include "trainer/io/json.h"
#include "trainer/io/path.h"
#include "trainer/io/text.h"

namespace weft::trainer {
namespace {

constexpr int kDefaultRanks = 4;
// So that sums and ratios of times stay finite.
constexpr double kShortestTime = 1e-15;
constexpr double kLongestTime = 1e15;

struct Flags {
  std::string schedule;  // A name or a file.
  std::optional<int> ranks;
  std::optional<int> microbatches;
  std::optional<int> chunks;
  StageCost cost;
  double comm = 0;
  std::optional<double> memory_limit;
  bool json = false;
  std::optional<std::string> svg;
  std::optional<std::string> csv;

  PipelineCosts CostsOf(size_t stages) const { return {std::vector(stages, cost), comm}; }
};

absl::Status TakeCount(Arguments& arguments, std::string_view name, int most,
                       std::optional<int>& count) {
  WEFT_ASSIGN_OR_RETURN(const std::optional<std::string> text, arguments.TakeText(name));
  if (!text || (absl::SimpleAtoi(*text, &count.emplace()) && *count >= 1 && *count <= most))
    return absl::OkStatus();
  return InvalidArgument("--", name, "=", *text, ": expected a whole number from 1 to ", most);
}

absl::Status TakeTime(Arguments& arguments, std::string_view name, double& time) {
  WEFT_RETURN_IF_ERROR(arguments.TakeNumber(name, time));
  if (time == 0 || (time >= kShortestTime && time <= kLongestTime)) return absl::OkStatus();
  return InvalidArgument("--", name, "=", time, ": expected 0, or a time from ", kShortestTime,
                         " to ", kLongestTime);
}

absl::StatusOr<Flags> ParseFlags(Arguments& arguments) {
  Flags flags;
  flags.json = arguments.TakeSwitch("json");
  WEFT_RETURN_IF_ERROR(TakeCount(arguments, "ranks", kMaxStages, flags.ranks));
  WEFT_RETURN_IF_ERROR(TakeCount(arguments, "microbatches", kMaxForwards, flags.microbatches));
  WEFT_RETURN_IF_ERROR(TakeCount(arguments, "chunks", kMaxStages, flags.chunks));
  WEFT_RETURN_IF_ERROR(TakeTime(arguments, "f", flags.cost.f));
  WEFT_RETURN_IF_ERROR(TakeTime(arguments, "i", flags.cost.i));
  WEFT_RETURN_IF_ERROR(TakeTime(arguments, "w", flags.cost.w));
  WEFT_RETURN_IF_ERROR(TakeTime(arguments, "comm", flags.comm));
  WEFT_RETURN_IF_ERROR(arguments.TakeNumber("w_holds", flags.cost.w_memory));
  if (flags.cost.w_memory > 1)
    return InvalidArgument("--w_holds=", flags.cost.w_memory, ": expected a share from 0 to 1");
  double memory_limit = -1;
  WEFT_RETURN_IF_ERROR(arguments.TakeNumber("memory_limit", memory_limit));
  if (memory_limit >= 0) flags.memory_limit = memory_limit;
  WEFT_ASSIGN_OR_RETURN(flags.svg, arguments.TakeText("svg"));
  WEFT_ASSIGN_OR_RETURN(flags.csv, arguments.TakeText("csv"));
  for (const std::optional<std::string>& path : {flags.svg, flags.csv}) {
    if (path && (path->empty() || path->starts_with("--")))
      return InvalidArgument("--svg and --csv need a file to write, as in --svg=schedule.svg");
  }
  WEFT_ASSIGN_OR_RETURN(flags.schedule, arguments.TakeFile("a schedule or a CSV file"));
  WEFT_RETURN_IF_ERROR(arguments.Finish());
  return flags;
}

bool NamesAFile(const std::string& word) {
  if (std::ranges::count(ScheduleNames(), word) > 0) return false;
  return word.find_first_of("./") != std::string::npos ||
         (!word.empty() && PathExists(ResolvePath(word)));
}

absl::StatusOr<Schedule> ReadSchedule(const Flags& flags) {
  WEFT_ASSIGN_OR_RETURN(const std::string text, ReadText(ResolvePath(flags.schedule)));
  absl::StatusOr<Schedule> schedule = ParseScheduleCsv(text);
  WEFT_RETURN_IF_ERROR(WithContext(schedule.status(), flags.schedule));
  const auto agree = [&](std::string_view name, std::optional<int> flag, int64_t found) {
    if (!flag || *flag == found) return absl::OkStatus();
    return InvalidArgument("--", name, "=", *flag, ", but ", flags.schedule, " has ", found);
  };
  WEFT_RETURN_IF_ERROR(agree("ranks", flags.ranks, schedule->ranks()));
  WEFT_RETURN_IF_ERROR(agree("microbatches", flags.microbatches, schedule->microbatches()));
  const std::vector<int> placement = schedule->Placement();
  for (int rank = 0; rank < schedule->ranks(); ++rank)
    WEFT_RETURN_IF_ERROR(agree("chunks", flags.chunks, std::ranges::count(placement, rank)));
  return schedule;
}

absl::StatusOr<Schedule> MakeNamedSchedule(const Flags& flags) {
  const int ranks = flags.ranks.value_or(kDefaultRanks);
  WEFT_ASSIGN_OR_RETURN(const std::vector<int> placement,
                        PlacementOf(flags.schedule, ranks, flags.chunks));
  return MakeSchedule(flags.schedule, {.ranks = ranks,
                                       .microbatches = flags.microbatches.value_or(2 * ranks),
                                       .chunks = flags.chunks,
                                       .costs = flags.CostsOf(placement.size()),
                                       .memory_limit = flags.memory_limit});
}

TerminalStyle StyleOfStandardOutput() {
  TerminalStyle style;
  if (isatty(STDOUT_FILENO) == 0) return style;
  if (winsize size = {}; ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0)
    style.columns = size.ws_col;
  const char* terminal = std::getenv("TERM");
  style.colour =
      std::getenv("NO_COLOR") == nullptr && terminal && std::string_view(terminal) != "dumb";
  return style;
}

std::string Counted(int count, std::string_view noun, std::string_view plural = "s") {
  return absl::StrCat(count, " ", noun, count == 1 ? "" : plural);
}

std::string Scores(const Simulation& simulation, std::optional<double> memory_limit) {
  std::string text = absl::StrCat(
      "makespan     ", simulation.makespan, "\nspan         ", simulation.span, "\nbubble       ",
      std::round(simulation.bubble * 1e4) / 100, "%\npeak memory  ", simulation.peak_memory);
  if (memory_limit && simulation.peak_memory > *memory_limit)
    absl::StrAppend(&text, ", over the limit of ", *memory_limit);
  return text;
}

// An existing file is replaced only if it has exactly the form that this command writes.
absl::Status CheckOutputs(const Flags& flags) {
  const auto is_own_csv = [](std::string_view text) {
    const absl::StatusOr<Schedule> schedule = ParseScheduleCsv(text);
    return schedule.ok() && ScheduleToCsv(*schedule) == text;
  };
  const auto is_own_svg = [](std::string_view text) {
    const std::string_view root = text.substr(0, text.find('\n'));
    return root.starts_with("<svg ") &&
           root.ends_with(R"(font-family="sans-serif" font-size="11">)");
  };
  if (flags.svg) WEFT_RETURN_IF_ERROR(CheckReplaceable(ResolvePath(*flags.svg), is_own_svg));
  if (!flags.csv) return absl::OkStatus();
  const std::string csv = ResolvePath(*flags.csv);
  if (NamesAFile(flags.schedule) && IdOf(csv) == IdOf(ResolvePath(flags.schedule)))
    return InvalidArgument("--csv=", *flags.csv, ": the output would replace the input");
  return CheckReplaceable(csv, is_own_csv);
}

}  // namespace

absl::Status ScheduleCommand(Arguments& arguments) {
  WEFT_ASSIGN_OR_RETURN(const Flags flags, ParseFlags(arguments));
  WEFT_ASSIGN_OR_RETURN(const Schedule schedule, NamesAFile(flags.schedule)
                                                     ? ReadSchedule(flags)
                                                     : MakeNamedSchedule(flags));
  const Simulation simulation = Simulate(schedule, flags.CostsOf(schedule.stages()));
  const std::string title =
      Printable(absl::StrCat(FileNameOf(flags.schedule), ": ", Counted(schedule.ranks(), "rank"),
                             ", ", Counted(schedule.stages(), "stage"), ", ",
                             Counted(schedule.microbatches(), "microbatch", "es")));

  WEFT_RETURN_IF_ERROR(CheckOutputs(flags));
  if (flags.csv) WEFT_RETURN_IF_ERROR(WriteFile(ResolvePath(*flags.csv), ScheduleToCsv(schedule)));
  if (flags.svg)
    WEFT_RETURN_IF_ERROR(WriteFile(ResolvePath(*flags.svg), DrawAsSvg(simulation, title)));
  if (flags.json) {
    const Json report = Json::Object{{"ranks", schedule.ranks()},
                                     {"stages", schedule.stages()},
                                     {"microbatches", schedule.microbatches()},
                                     {"makespan", simulation.makespan},
                                     {"span", simulation.span},
                                     {"bubble", simulation.bubble},
                                     {"peak_memory", simulation.peak_memory},
                                     {"csv", ScheduleToCsv(schedule)}};
    std::cout << report.Dump(2) << '\n';
  } else {
    std::cout << title << "\n\n"
              << DrawAsText(simulation, StyleOfStandardOutput()) << '\n'
              << Scores(simulation, flags.memory_limit) << '\n';
  }
  return absl::OkStatus();
}

}  // namespace weft::trainer
