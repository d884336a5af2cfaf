#include "pipeline/schedule/csv.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "autograd/base/status.h"

namespace weft {
namespace {

constexpr int kMaxActions = 3 * kMaxForwards;  // F, I and W.

// Characters that are trimmed from a cell. No valid cell holds a quote, so quoting needs no parser.
constexpr std::string_view kPadding = " \t\"'";

// PyTorch's communication actions. They are skipped, because the compiler derives transfers itself.
constexpr std::array<std::string_view, 7> kTransfers = {
    "SEND_F", "RECV_F", "SEND_B", "RECV_B", "UNSHARD", "RESHARD", "REDUCE_GRAD"};

std::string_view Trim(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(kPadding), text.size()));
  return text.substr(0, text.find_last_not_of(kPadding) + 1);
}

// Where the first cell ends. A semicolon inside parentheses, as in (0F1;3B0), is not a separator.
size_t FindSeparator(std::string_view line, char separator) {
  bool in_pair = false;
  for (size_t at = 0; at < line.size(); ++at) {
    if (line[at] == separator && !in_pair) return at;
    if (line[at] == '(' || line[at] == ')') in_pair = line[at] == '(';
  }
  return line.size();
}

char SeparatorOf(std::string_view line) {
  for (const char separator : {',', ';', '|', '\t'}) {
    if (FindSeparator(line, separator) < line.size()) return separator;
  }
  return ' ';
}

// A very large number saturates at a value that the validator refuses.
std::optional<int> ConsumeNumber(std::string_view& text) {
  std::optional<int> number;
  for (; !text.empty() && absl::ascii_isdigit(text[0]); text.remove_prefix(1))
    number = std::min(number.value_or(0) * 10 + (text[0] - '0'), kMaxForwards);
  return number;
}

// `text` is in capitals. Returns false if it is not an action.
bool ParseAction(std::string_view text, std::vector<Action>& row) {
  const std::optional<int> stage = ConsumeNumber(text = Trim(text));
  const std::string_view letters = text.substr(0, text.find_first_of("0123456789"));
  text.remove_prefix(letters.size());
  const std::optional<int> microbatch = ConsumeNumber(text);
  if (!stage || !text.empty()) return false;
  const std::string_view word = Trim(letters);
  if (std::ranges::count(kTransfers, word) > 0) return true;
  const size_t kind = kActionLetters.find(word);
  if (word.size() != 1 || kind == std::string_view::npos || !microbatch) return false;
  row.push_back({*stage, static_cast<ActionKind>(kind), *microbatch});
  return true;
}

bool ParseCell(std::string_view cell, std::vector<Action>& row) {
  const std::string capitals = absl::AsciiStrToUpper(cell);
  std::string_view text = capitals;
  if (!absl::ConsumeSuffix(&text, "OVERLAP_F_B")) return ParseAction(text, row);
  text = Trim(text);
  if (!absl::ConsumePrefix(&text, "(") || !absl::ConsumeSuffix(&text, ")")) return false;
  const size_t middle = text.find_first_of(";,|\t");
  return middle != std::string_view::npos && ParseAction(text.substr(0, middle), row) &&
         ParseAction(text.substr(middle + 1), row);
}

struct Cell {
  int64_t column;
  std::string_view text;
};

// Where a rank's actions came from.
struct SourceRow {
  int64_t number;
  std::vector<Cell> cells;  // One for each action.
};

absl::Status ErrorAt(int64_t row, const Cell& cell, std::string_view reason) {
  constexpr size_t kLongestShown = 40;
  return InvalidArgument("row ", row, ", cell ", cell.column, " (",
                         cell.text.substr(0, kLongestShown),
                         cell.text.size() > kLongestShown ? "..." : "", "): ", reason);
}

class CsvReader {
 public:
  // A line of blanks is not a rank.
  absl::Status AddLine(int64_t number, std::string_view line) {
    const char separator = SeparatorOf(line);
    std::vector<Action> row;
    SourceRow source = {number};
    bool is_blank = true;
    for (int64_t column = 1; !line.empty(); ++column) {
      const size_t end = FindSeparator(line, separator);
      const Cell cell = {column, Trim(line.substr(0, end))};
      line.remove_prefix(std::min(end + 1, line.size()));
      if (cell.text.empty()) continue;
      is_blank = false;
      if (!ParseCell(cell.text, row)) {
        return ErrorAt(number, cell,
                       "expected a stage, one of F, I, W and B, and a microbatch, as in 2F0");
      }
      actions_ += row.size() - source.cells.size();
      source.cells.resize(row.size(), cell);
      if (actions_ > kMaxActions || schedule_.ranks() == kMaxStages) {
        return ErrorAt(number, cell,
                       absl::StrCat("the schedule is too large: it may have ", kMaxStages,
                                    " rows and ", kMaxActions, " actions"));
      }
    }
    if (is_blank) return absl::OkStatus();
    schedule_.rows.push_back(std::move(row));
    sources_.push_back(std::move(source));
    return absl::OkStatus();
  }

  absl::StatusOr<Schedule> Finish() {
    if (schedule_.rows.empty())
      return InvalidArgument("the schedule is empty; it needs a row of actions for each rank");
    const std::optional<ScheduleFault> fault = FindFault(schedule_);
    if (!fault) return std::move(schedule_);
    const SourceRow& source = sources_[fault->rank];
    if (!fault->index) return InvalidArgument("row ", source.number, ": ", fault->reason);
    return ErrorAt(source.number, source.cells[*fault->index], fault->reason);
  }

 private:
  Schedule schedule_;
  std::vector<SourceRow> sources_;
  int64_t actions_ = 0;
};

}  // namespace

absl::StatusOr<Schedule> ParseScheduleCsv(std::string_view text) {
  const std::string plain = absl::StrReplaceAll(
      text, {{"\uFEFF", ""}, {"\u200B", ""}, {"\u00A0", " "}, {"\r\n", "\n"}, {"\r", "\n"}});
  CsvReader reader;
  int64_t number = 0;
  for (const std::string_view line : absl::StrSplit(plain, '\n')) {
    ++number;
    if (absl::StartsWithIgnoreCase(Trim(line), "sep=") || Trim(line).starts_with('#')) continue;
    WEFT_RETURN_IF_ERROR(reader.AddLine(number, line));
  }
  return reader.Finish();
}

std::string ScheduleToCsv(const Schedule& schedule) {
  std::string text;
  for (const std::vector<Action>& row : schedule.rows) {
    for (const Action& action : row)
      absl::StrAppend(&text, action.ToString(), &action == &row.back() ? "\n" : ",");
  }
  return text;
}

}  // namespace weft
