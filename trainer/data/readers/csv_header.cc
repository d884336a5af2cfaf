#include "trainer/data/readers/csv_header.h"

#include <sys/mman.h>

#include <algorithm>
#include <optional>
#include <string_view>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "autograd/base/status.h"
#include "trainer/data/readers/data_text.h"
#include "trainer/data/readers/duckdb.h"
#include "trainer/io/file.h"

namespace weft::trainer {
namespace {

constexpr size_t kTopBytes = size_t{256} << 10;
constexpr size_t kTopRows = 20;

// The first line of `text` with its line end, or the first few if a quoted cell spans them.
std::string_view FirstRow(std::string_view text) {
  const auto line_end = [&](size_t from) {
    return std::min(text.find('\n', from), text.size() - 1) + 1;
  };
  const std::string_view line = text.substr(0, line_end(0));
  const size_t quote = line.rfind('"');
  if (quote == line.npos || (quote > 0 && !absl::StrContains(",;\t| ", line[quote - 1])))
    return line;
  for (size_t end = line.size(), lines = 1; lines <= 8; end = line_end(end), ++lines) {
    if (std::ranges::count(text.substr(0, end), '"') % 2 == 0) return text.substr(0, end);
  }
  return line;
}

absl::StatusOr<std::vector<std::string>> FirstResult(const std::string& sql) {
  WEFT_ASSIGN_OR_RETURN(Query query, Query::Start(sql));
  WEFT_ASSIGN_OR_RETURN(const bool has_row, query.Next());
  if (!has_row) return InvalidArgument("holds no row");
  std::vector<std::string> cells;
  for (size_t i = 0; i < query.num_columns(); ++i) cells.emplace_back(query.cell(i).value_or(""));
  return cells;
}

// What the row would be as a header.
absl::StatusOr<CsvHeader> SniffRow(std::string_view row) {
  const Descriptor memory(memfd_create("row", MFD_CLOEXEC));
  WEFT_RETURN_IF_ERROR(WriteAt(memory, "a file in memory", 0, row));
  const std::string source = absl::StrCat(SqlPath(memory), ", all_varchar = true, ", kCsvOptions);
  WEFT_ASSIGN_OR_RETURN(const std::vector<std::string> sniffed,
                        FirstResult(absl::StrCat("SELECT Delimiter FROM sniff_csv(", source, ")")));
  CsvHeader header = {.separator = sniffed[0]};
  WEFT_ASSIGN_OR_RETURN(header.names, FirstResult(absl::StrCat("FROM read_csv(", source, ")")));
  for (std::string& name : header.names) absl::StripAsciiWhitespace(&name);
  const std::vector<std::string_view> spaced = absl::StrSplit(row, header.separator + " ");
  header.is_spaced = header.names.size() > 1 && spaced.size() >= header.names.size();
  return header;
}

int64_t Width(const CsvHeader& header) {
  return std::ssize(header.names) - std::ranges::count(header.names, "");
}

}  // namespace

absl::StatusOr<CsvHeader> FindCsvHeader(const DataFile& file) {
  WEFT_ASSIGN_OR_RETURN(const std::string top,
                        ReadTextStart(file.path, file.format.encoding, kTopBytes));
  std::vector<CsvHeader> above;
  std::optional<CsvHeader>
      lone_name;  // A header of one column, or else a title such as "Messages".
  int64_t number = 0;
  for (size_t end = 0; end < top.size() && above.size() < kTopRows;) {
    const std::string_view text = FirstRow(std::string_view(top).substr(end));
    end += text.size();
    ++number;
    if (absl::StripAsciiWhitespace(text).empty()) continue;
    if (above.empty() && !lone_name && text.starts_with("```"))
      return InvalidArgument(file.path, ": row ", number, ": is a Markdown fence; remove both");
    absl::StatusOr<CsvHeader> sniffed = SniffRow(text);
    if (!sniffed.ok() && !absl::IsInvalidArgument(sniffed.status())) return sniffed.status();
    CsvHeader row = std::move(sniffed).value_or(CsvHeader{.names = {std::string(text)}});
    row.row = number;
    row.end = end;
    if (Width(row) == 0) continue;

    const int64_t fields = std::ranges::count_if(
        row.names, [&](std::string_view name) { return IsFieldName(name, file.format); });
    if (lone_name) return fields > 0 && Width(row) > 1 ? row : *lone_name;
    // Below a row that is as wide, one name is more likely a value, as in "type,body" over
    // "text,hi".
    const bool is_widest = std::ranges::all_of(
        above, [&](const CsvHeader& other) { return Width(other) < std::max(Width(row), 2L); });
    if (fields > 1 || (fields == 1 && is_widest)) {
      if (Width(row) > 1) return row;
      lone_name = std::move(row);
    } else {
      above.push_back(std::move(row));
    }
  }
  if (lone_name) return *lone_name;
  // No row names a field. The message for the first row of data will show the likeliest names.
  const auto wide = std::ranges::find_if(above, [](const auto& row) { return Width(row) > 1; });
  return wide != above.end() ? *wide : above.empty() ? CsvHeader() : above[0];
}

}  // namespace weft::trainer
