#include "trainer/data/data_file.h"

#include <algorithm>
#include <initializer_list>
#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "autograd/base/status.h"
#include "trainer/data/readers/data_text.h"
#include "trainer/data/readers/python_json.h"
#include "trainer/io/file.h"
#include "trainer/io/path.h"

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

bool IsNamedAsCompressed(std::string_view path) {
  return IsOneOf(ExtensionOf(path), {".gz", ".gzip", ".zst", ".zstd"});
}

// "a.jsonl.gz" -> ".jsonl"
std::string TypeEnding(std::string_view path) {
  return ExtensionOf(IsNamedAsCompressed(path) ? WithoutExtension(path) : path);
}

bool IsNamedAsJson(std::string_view path) {
  return IsOneOf(TypeEnding(path), {".jsonl", ".ndjson", ".json"});
}

// Spark gives its parts any name, and pandas suggests "a.parquet.gzip" for pages packed with gzip.
absl::StatusOr<bool> IsParquet(const std::string& path) {
  if (ExtensionOf(path) == ".parquet") return true;
  WEFT_ASSIGN_OR_RETURN(const MappedFile file, MappedFile::Open(path));
  return file.bytes().starts_with("PAR1\x15");  // The magic number, and the start of a page.
}

// JSONL has a whole object on its first line. One that is only unfinished goes on in the next.
RowSyntax SyntaxOfJson(std::string_view start) {
  start = absl::StripAsciiWhitespace(start);
  if (start.starts_with('[')) return RowSyntax::kJsonArray;
  const size_t line_end = start.find('\n');
  const bool goes_on =
      line_end != start.npos &&
      absl::StrContains(ParsePythonJson(start.substr(0, line_end)).status().message(),
                        "unexpected end of input");
  return goes_on ? RowSyntax::kJsonArray : RowSyntax::kJsonLines;
}

// How a file of text stores rows, or nothing if it is prose.
absl::StatusOr<std::optional<RowSyntax>> SyntaxOfText(const std::string& path,
                                                      const DataFormat& format) {
  constexpr std::string_view kChoice =
      R"(; set data.kind to "rows" to read it as rows, or to "text" to learn it as prose)";
  if (format.kind == DataKind::kText && !IsNamedAsJson(path)) return std::nullopt;
  WEFT_ASSIGN_OR_RETURN(const std::string start, ReadTextStart(path, format.encoding));
  if (IsNamedAsJson(path)) return SyntaxOfJson(start);

  const bool name_says_json = HasEnding(path, {".jsonl", ".jsonlines", ".ndjson", ".jl", ".json"});
  const bool name_says_table = HasEnding(path, {".csv", ".tsv", ".psv", ".tab"});
  // A table of one column may have JSON in every cell, so there only the first line counts.
  const bool holds_json = name_says_table ? StartsAsObject(start) : LooksLikeRows(start);
  if (format.kind == DataKind::kRows)
    return name_says_json || holds_json ? SyntaxOfJson(start) : RowSyntax::kCsv;
  if (name_says_json && holds_json) return SyntaxOfJson(start);
  if (name_says_json)
    return InvalidArgument(path, ": is named as JSON rows, but does not start with any", kChoice);
  if (holds_json) return InvalidArgument(path, ": holds JSON, but is not named so", kChoice);
  if (name_says_table) return RowSyntax::kCsv;
  if (LooksLikeTable(start))
    return InvalidArgument(path, ": starts as a table does, but is named as text", kChoice);
  return std::nullopt;
}

absl::StatusOr<DataFile> Identify(const std::string& path, const DataFormat& format) {
  const auto file_of = [&](DataKind kind, RowSyntax syntax = RowSyntax::kJsonLines) {
    DataFile file = {path, format, syntax};
    file.format.kind = kind;
    return file;
  };
  const std::string ending = TypeEnding(path);
  if (ending == ".idx") return InvalidArgument(path, ": is an index; name the .bin beside it");
  const bool holds_tokens = IsOneOf(ending, {".bin", ".npy"}) ||
                            (format.kind == DataKind::kTokens && !IsNamedAsJson(path));
  WEFT_ASSIGN_OR_RETURN(const bool is_parquet, IsParquet(path));
  if (is_parquet) return file_of(DataKind::kRows, RowSyntax::kParquet);
  if (IsNamedAsCompressed(path) && (holds_tokens || ending == ".parquet"))
    return InvalidArgument(path, ": is read in place, so it cannot be compressed; unpack it");
  if (holds_tokens) return file_of(DataKind::kTokens);
  if (IsOneOf(ending,
              {".xlsx", ".ods", ".arrow", ".feather", ".npz", ".zip", ".tar", ".xz", ".bz2"})) {
    return InvalidArgument(path, ": Weft does not read ", ending, " files; save it as CSV, ",
                           "Parquet, JSONL, text or .npy, and compress with gzip or zstd");
  }
  WEFT_ASSIGN_OR_RETURN(const std::optional<RowSyntax> syntax, SyntaxOfText(path, format));
  return syntax ? file_of(DataKind::kRows, *syntax) : file_of(DataKind::kText);
}

// "Input IDs" -> "inputids"
std::string LettersOf(std::string_view name) {
  std::string lower = absl::AsciiStrToLower(name);
  std::erase_if(lower, [](char c) { return absl::StrContains(" _-", c); });
  return lower;
}

// `path` is a value of data.fields, which may reach into the column.
bool NamesColumn(std::string_view path, std::string_view column) {
  const std::string letters = LettersOf(column);
  return !path.empty() &&
         (LettersOf(path) == letters || LettersOf(path.substr(0, path.find('.'))) == letters);
}

}  // namespace

bool DataFile::is_packed() const {
  return syntax == RowSyntax::kParquet || IsNamedAsCompressed(path);
}

bool IsNamedAsRows(std::string_view path) {
  return IsNamedAsJson(path) || IsOneOf(TypeEnding(path), {".csv", ".tsv", ".parquet"});
}

bool IsFieldName(std::string_view name, const DataFormat& format) {
  const auto is_name = [&](std::string_view field) { return NamesColumn(field, name); };
  return std::ranges::any_of(kMappableFields, is_name) ||
         IsOneOf(LettersOf(name), {"conversations", "conversation", "response"}) ||
         std::ranges::any_of(format.fields, is_name, &FieldNames::value_type::second);
}

bool IsWholeRowField(std::string_view name, const DataFormat& format) {
  const auto is_whole = [](std::string_view field) {
    return IsOneOf(LettersOf(field),
                   {"text", "messages", "conversations", "conversation", "inputids"});
  };
  std::vector<std::string_view> held;  // Several fields may lie in one cell of JSON.
  for (const auto& [ours, theirs] : format.fields) {
    if (NamesColumn(theirs, name)) held.push_back(ours);
  }
  return held.size() > 1 || is_whole(held.empty() ? name : held[0]);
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
    WEFT_ASSIGN_OR_RETURN(files.emplace_back(), Identify(path, format));
  }
  return files;
}

}  // namespace weft::trainer
