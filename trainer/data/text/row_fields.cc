#include "trainer/data/text/row_fields.h"

#include <algorithm>
#include <array>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "autograd/base/status.h"
#include "trainer/data/readers/python_json.h"
#include "trainer/data/tokenizer/fields.h"

namespace weft::trainer {
namespace {

// Cells that stay text whatever they look like.
constexpr auto kTextFields = std::to_array<std::string_view>(
    {"text", "prompt", "completion", "response", "instruction", "input", "output", "system",
     "system_prompt", "reasoning", "reasoning_content", "thinking", "thought"});

// Unlike Column, this finds a member that is null too.
const Json* MemberNamed(const Json& object, std::string_view name) {
  if (const Json* exact = object.Find(name)) return exact;
  if (object.object() == nullptr) return nullptr;
  const std::string snake = SnakeCase(name);
  for (const auto& [key, value] : *object.object()) {
    if (SnakeCase(key) == snake) return &value;
  }
  return nullptr;
}

std::optional<Json> FollowPath(const Json& row, std::string_view path) {
  Json at = row;
  for (const std::string_view step : absl::StrSplit(path, '.')) {
    const Json parent = ParsedIfJson(at);
    size_t index = 0;
    const bool is_item = parent.array() != nullptr && absl::SimpleAtoi(step, &index) &&
                         index < parent.array()->size();
    const Json* next = is_item ? &(*parent.array())[index] : MemberNamed(parent, step);
    if (next == nullptr) return std::nullopt;
    at = *next;
  }
  return at;
}

bool IsListOfTurns(const Json& value) {
  return value.array() != nullptr && !value.array()->empty() &&
         std::ranges::all_of(*value.array(),
                             [](const Json& turn) { return Column(turn, "role") != nullptr; });
}

Json ParseCell(const Json& cell) {
  // Spreadsheets write TRUE and FALSE.
  const std::string text = absl::AsciiStrToLower(absl::StripAsciiWhitespace(*cell.string()));
  if (text.empty()) return {};
  if (text == "true" || text == "false") return text == "true";
  if (double number = 0; absl::SimpleAtod(text, &number)) return number;
  return ParsedIfJson(cell);
}

}  // namespace

const Json* Column(const Json& object, std::string_view name) {
  if (const Json* exact = object.Find(name); exact != nullptr && !exact->is_null()) return exact;
  if (object.object() == nullptr) return nullptr;
  for (const auto& [key, value] : *object.object()) {
    // The first letter rules out most keys without making a string.
    if (absl::ascii_tolower(key[0]) == name[0] && !value.is_null() && SnakeCase(key) == name)
      return &value;
  }
  return nullptr;
}

FieldSet FieldBit(std::string_view name) {
  static_assert(kMappableFields.size() < 32);
  return FieldSet{1} << (std::ranges::find(kMappableFields, name) - kMappableFields.begin());
}

bool IsMapped(std::string_view name, const FieldNames& names) {
  const auto found = names.find(name);
  return found != names.end() && !found->second.empty();
}

Json RenameFields(const Json& row, const FieldNames& names, FieldSet& found) {
  Json::Object renamed;
  std::vector<const Json*> sources;
  std::vector<std::string> replaced;
  for (const auto& [ours, theirs] : names) {
    if (ours == "role" || ours == "content") continue;  // These lie within the turns.
    if (theirs.empty()) {
      replaced.push_back(SnakeCase(ours));
      continue;
    }
    const Json* source = MemberNamed(row, theirs);
    std::optional<Json> value = source != nullptr ? *source : FollowPath(row, theirs);
    if (!value) continue;
    found |= FieldBit(ours);
    renamed.emplace_back(ours, *std::move(value));
    sources.push_back(source);
    replaced.push_back(ours);
  }
  for (const auto& [key, value] : *row.object()) {
    if (std::ranges::count(sources, &value) + std::ranges::count(replaced, SnakeCase(key)) == 0)
      renamed.emplace_back(key, value);
  }
  return renamed;
}

absl::Status CheckMappedFieldsExist(DataFiles files,
                                    std::span<const std::optional<FieldSet>> found) {
  std::map<FieldNames, FieldSet> found_by_mapping;
  for (size_t i = 0; i < files.size(); ++i)
    found_by_mapping[files[i].format.fields] |= found[i].value_or(0);
  for (size_t i = 0; i < files.size(); ++i) {
    const FieldNames& names = files[i].format.fields;
    for (const auto& [ours, theirs] : names) {
      if (!found[i] || theirs.empty() || (found_by_mapping[names] & FieldBit(ours)) != 0) continue;
      return InvalidArgument(files[i].path, ": no row has the field ", Json(theirs).Brief(),
                             ", which fields gives as ", ours);
    }
  }
  return absl::OkStatus();
}

Json ParseCells(const Json& row) {
  // A completion alone that looks like a list of turns is text: a model may be taught to write one.
  const Json* prompt = Column(row, "prompt");
  const bool is_chat = prompt != nullptr && IsListOfTurns(ParsedIfJson(*prompt));
  Json::Object parsed;
  for (const auto& [key, cell] : *row.object()) {
    const std::string name = SnakeCase(key);
    if (cell.string() != nullptr && std::ranges::count(kTextFields, name) == 0) {
      parsed.emplace_back(key, ParseCell(cell));
    } else if (is_chat && (name == "prompt" || name == "completion")) {
      const Json turns = ParsedIfJson(cell);
      parsed.emplace_back(key, IsListOfTurns(turns) ? turns : cell);
    } else {
      parsed.emplace_back(key, cell);
    }
  }
  return parsed;
}

Json TextIfInteger(const Json& value) {
  return value.integer() && !value.is_float() ? Json(value.Dump()) : value;
}

Json ParsedIfJson(const Json& value) {
  if (value.string() == nullptr) return value;
  const std::string_view text = absl::StripAsciiWhitespace(*value.string());
  if (!text.starts_with('[') && !text.starts_with('{')) return value;
  return ParsePythonJson(text).value_or(value);
}

}  // namespace weft::trainer
