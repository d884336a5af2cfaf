#include "trainer/data/readers/python_json.h"

#include <algorithm>
#include <string>

#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"

namespace weft::trainer {
namespace {

// The size of the string at the start of `text`, with its quotes.
size_t SizeOfString(std::string_view text) {
  size_t at = 1;
  while (at < text.size() && text[at] != '"') at += text[at] == '\\' ? 2 : 1;
  return std::min(at + 1, text.size());
}

}  // namespace

absl::StatusOr<Json> ParsePythonJson(std::string_view text, int64_t first_line) {
  absl::StatusOr<Json> json = ParseJson(text, first_line);
  if (json.ok() || !(absl::StrContains(text, "NaN") || absl::StrContains(text, "Infinity")))
    return json;
  std::string standard;
  while (!text.empty()) {
    const bool is_string = text.starts_with('"');
    const std::string_view part = text.substr(0, is_string ? SizeOfString(text) : text.find('"'));
    text.remove_prefix(part.size());
    standard += is_string ? std::string(part)
                          : absl::StrReplaceAll(part, {{"NaN", "null"},
                                                       {"Infinity", R"("Infinity")"},
                                                       {"-Infinity", R"("-Infinity")"}});
  }
  return ParseJson(standard, first_line);
}

}  // namespace weft::trainer
