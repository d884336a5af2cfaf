#include "trainer/data/data_file.h"

#include <algorithm>
#include <initializer_list>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "autograd/base/status.h"
#include "trainer/io/path.h"
#include "trainer/io/text.h"

namespace weft::trainer {
namespace {

bool IsOneOf(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::count(words, word) > 0;
}

// Looks past what splitting or saving adds to a name, as in "rows.jsonl.00", "a.csv_00" and
// "table.csv.txt", but not past another type's ending, as in "jquery.csv.js".
bool HasEnding(std::string_view path, std::initializer_list<std::string_view> endings) {
  for (; !ExtensionOf(path).empty(); path = WithoutExtension(path)) {
    const std::string ending = ExtensionOf(path);
    if (IsOneOf(ending.substr(0, ending.find_first_of("_-0123456789")), endings)) return true;
    if (IsOneOf(ending, {".c", ".cc", ".cpp", ".h", ".js", ".ts", ".py", ".go", ".rs", ".md"}))
      break;
  }
  return false;
}

// With Python's quotes too, since rows are often written with print(). A list of ids counts as one.
bool StartsAsObject(std::string_view text) {
  std::string start(text.substr(0, 256));
  std::erase_if(start, absl::ascii_isspace);
  if (start.starts_with('[')) {
    start.erase(0, 1);
    const std::string_view ids =
        std::string_view(start).substr(0, start.find_first_not_of("0123456789,"));
    if (std::ranges::count(ids, ',') > 2) return true;
  }
  return start.starts_with("{\"") || start.starts_with("{'");
}

// The first line may be a title, or the end of a row that a split cut in two.
bool LooksLikeRows(std::string_view text) {
  const std::vector<std::string_view> lines = absl::StrSplit(text, '\n', absl::SkipWhitespace());
  return StartsAsObject(text) ||
         (!lines.empty() && 2 * std::ranges::count_if(lines, StartsAsObject) >= std::ssize(lines));
}

// A first line of bare column names. Prose may start so too, and therefore either one name must be
// usual in training data, or there must be three with no space between them.
bool LooksLikeTable(std::string_view text) {
  const std::string line = absl::AsciiStrToLower(text.substr(0, text.find('\n')));
  std::vector<std::string_view> names =
      absl::StrSplit(line, absl::ByAnyChar(",;\t\""), absl::SkipWhitespace());
  for (std::string_view& name : names) name = absl::StripAsciiWhitespace(name);
  const auto is_bare = [](std::string_view name) {
    return std::ranges::all_of(name, [](char c) { return absl::ascii_isalnum(c) || c == '_'; });
  };
  const auto is_usual = [](std::string_view name) {
    return IsOneOf(name, {"text", "prompt", "completion", "messages", "instruction", "input",
                          "output", "question", "answer", "response", "content", "input_ids"});
  };
  return names.size() > 1 && std::ranges::all_of(names, is_bare) &&
         (std::ranges::any_of(names, is_usual) ||
          (names.size() > 2 && line.find(' ') == line.npos));
}

absl::StatusOr<DataKind> KindOf(const std::string& path, const DataFormat& format) {
  constexpr std::string_view kAsProse = R"(set data.kind = "text" to learn it as prose)";
  if (IsNamedAsRows(path)) return DataKind::kRows;
  if (ExtensionOf(path) == ".bin") return DataKind::kTokens;
  if (ExtensionOf(path) == ".idx")
    return InvalidArgument(path, ": is an index; name the .bin beside it");
  if (format.kind != DataKind::kAuto) return format.kind;

  WEFT_ASSIGN_OR_RETURN(const std::string start, ReadTextStart(path, format.encoding));
  const bool name_says_rows = HasEnding(path, {".jsonl", ".jsonlines", ".ndjson", ".jl", ".json"});
  if (name_says_rows && LooksLikeRows(start)) return DataKind::kRows;
  if (name_says_rows || LooksLikeRows(start)) {
    return InvalidArgument(path,
                           name_says_rows ? ": is named as JSON rows, but does not start with any"
                                          : ": holds JSON, but is named as text",
                           R"(; set data.kind = "rows" to read one object a line, or )", kAsProse);
  }
  if (HasEnding(path, {".csv", ".tsv", ".psv", ".tab"}) || LooksLikeTable(start)) {
    return InvalidArgument(path, ": is a table, which Weft does not read; convert it to JSONL, or ",
                           kAsProse);
  }
  return DataKind::kText;
}

}  // namespace

bool IsNamedAsRows(std::string_view path) {
  return IsOneOf(ExtensionOf(path), {".jsonl", ".ndjson", ".json"});
}

DataFiles TakeFilesOfOneKind(DataFiles& files) {
  const auto other = std::ranges::find_if(
      files, [&](const DataFile& file) { return file.format.kind != files[0].format.kind; });
  const DataFiles taken = files.first(other - files.begin());
  files = files.subspan(taken.size());
  return taken;
}

absl::StatusOr<std::vector<DataFile>> IdentifyFiles(std::span<const std::string> paths,
                                                    const DataFormat& format) {
  std::vector<DataFile> files;
  for (const std::string& path : paths) {
    files.push_back({path, format});
    WEFT_ASSIGN_OR_RETURN(files.back().format.kind, KindOf(path, format));
  }
  return files;
}

}  // namespace weft::trainer
