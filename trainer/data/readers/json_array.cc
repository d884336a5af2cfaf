#include "trainer/data/readers/json_array.h"

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "autograd/base/status.h"
#include "trainer/data/readers/duckdb.h"
#include "trainer/data/readers/text_pipe.h"

namespace weft::trainer {
namespace {

absl::Status JsonError(const DataFile& file, const absl::Status& error) {
  const std::string cause = CauseOf(error);
  if (absl::StrContains(cause, "maximum_object_size")) {
    return InvalidArgument(file.path, ": has a row of over ", kMaxTextRowBytes >> 20, " MiB; if ",
                           "one object holds all the rows, save them alone, as an array or JSONL");
  }
  // "Malformed JSON in file, at byte 6 in record/value 3: CAUSE", where the first row is value 2.
  const std::vector<std::string_view> parts = absl::StrSplit(cause, "record/value ");
  const std::pair<std::string_view, std::string_view> place =
      absl::StrSplit(parts.back(), absl::MaxSplits(": ", 1));
  int64_t value = 0;
  if (!absl::SimpleAtoi(place.first, &value))
    return InvalidArgument(file.path, ": is cut off or is not valid JSON: ", cause);
  const bool lacks_value = absl::StrContains(place.second, "input length is 0");
  return InvalidArgument(file.path, ": row ", value - 1, ": is cut off or is not valid JSON: ",
                         lacks_value ? "a comma has no row after it" : place.second);
}

}  // namespace

absl::Status ReadJsonArray(const DataFile& file, JsonLinesWriter& out) {
  WEFT_ASSIGN_OR_RETURN(const std::string start, ReadTextStart(file.path, file.format.encoding));
  const bool is_array = absl::StripLeadingAsciiWhitespace(start).starts_with('[');
  bool is_closed = false;
  const auto write = [&](TextSink pipe) {
    const auto pass_on = [&](std::string_view text) {
      const std::string_view visible = absl::StripTrailingAsciiWhitespace(text);
      if (!visible.empty()) is_closed = visible.back() == ']';
      return pipe(text);
    };
    return ReadTextBlocks(file.path, file.format.encoding, pass_on, &out.progress());
  };
  const auto read = [&](const Descriptor& pipe) {
    absl::StatusOr<Query> rows = Query::Start(absl::StrCat(
        "FROM read_json_objects(", SqlPath(pipe), ", maximum_object_size = ", kMaxTextRowBytes,
        ", format = ", SqlString(is_array ? "array" : "unstructured"), ")"));
    if (!rows.ok()) return JsonError(file, rows.status());
    while (true) {
      const absl::StatusOr<bool> has_row = rows->Next();
      if (!has_row.ok()) return JsonError(file, has_row.status());
      if (!*has_row) return absl::OkStatus();
      out.AddJson(rows->cell(0).value_or("null"));
      WEFT_RETURN_IF_ERROR(out.EndLine());
    }
  };
  WEFT_RETURN_IF_ERROR(PipeText(write, read));
  // DuckDB accepts an array that is cut off after a comma.
  if (is_array && !is_closed)
    return InvalidArgument(file.path, ": is cut off: its array has no closing bracket");
  return absl::OkStatus();
}

}  // namespace weft::trainer
