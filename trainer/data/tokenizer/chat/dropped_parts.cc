#include "trainer/data/tokenizer/chat/dropped_parts.h"

#include <algorithm>
#include <array>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "autograd/base/status.h"
#include "trainer/data/tokenizer/fields.h"

namespace weft {
namespace {

constexpr auto kSpokenFields = std::to_array<std::string_view>(
    {"content", "refusal", "tool_calls", "tool_call", "function_call", "function_calls",
     "tool_responses", "tools", "functions"});
constexpr auto kReasoningFields =
    std::to_array<std::string_view>({"reasoning_content", "reasoning", "thinking", "thought"});

// Of a call. Most templates have no use for them.
constexpr auto kBookkeepingFields = std::to_array<std::string_view>({"id", "index", "type"});

struct Part {
  size_t message;
  std::string_view field;
  bool is_reasoning;
};

// Noncharacters, which text does not hold and no template trims.
std::string Marker(size_t part) { return absl::StrCat("\uFDD0", part, "\uFDD1"); }

// `value` with a marker after each text in it. Adds `part` to `parts` once for each.
Json Marked(const Json& value, const Part& part, std::vector<Part>& parts) {
  if (const Json::Array* items = value.array()) {
    Json::Array marked;
    for (const Json& item : *items) marked.push_back(Marked(item, part, parts));
    return marked;
  }
  if (const Json::Object* members = value.object()) {
    Json::Object marked = *members;
    for (auto& [name, member] : marked) {
      if (std::ranges::count(kBookkeepingFields, name) == 0) member = Marked(member, part, parts);
    }
    return marked;
  }
  const std::string text = value.string() != nullptr ? *value.string() : value.Dump();
  // Exporters write an empty list of calls in several ways.
  const bool is_empty = part.field != "content" && (text == "[]" || text == "{}" || text == "null");
  if (is_empty || value.boolean() || absl::StripAsciiWhitespace(text).empty()) return value;
  parts.push_back(part);
  return text + Marker(parts.size() - 1);
}

}  // namespace

absl::StatusOr<int64_t> CheckNothingIsDropped(const Json::Array& messages, RenderMessages render) {
  std::vector<Part> parts;
  Json::Array marked;
  for (const Json& message : messages) {
    Json::Object fields = *message.object();
    for (auto& [name, value] : fields) {
      const std::string lower = SnakeCase(name);
      for (const std::string_view field : kSpokenFields) {
        if (field == lower) value = Marked(value, {marked.size(), field, false}, parts);
      }
      for (const std::string_view field : kReasoningFields) {
        if (field == lower) value = Marked(value, {marked.size(), field, true}, parts);
      }
    }
    marked.emplace_back(std::move(fields));
  }

  WEFT_ASSIGN_OR_RETURN(const std::string text, render(marked));
  int64_t dropped_reasoning = 0;
  for (size_t i = 0; i < parts.size(); ++i) {
    if (absl::StrContains(text, Marker(i))) continue;
    const auto [message, field, is_reasoning] = parts[i];
    if (is_reasoning) {
      WEFT_ASSIGN_OR_RETURN(const std::string as_latest,
                            render(Json::Array(marked.begin(), marked.begin() + message + 1)));
      if (absl::StrContains(as_latest, Marker(i))) {
        ++dropped_reasoning;
        continue;
      }
    }
    return InvalidArgument(
        "the chat template leaves out the ", field, " of message ", message + 1, " (role ",
        FieldOf(messages[message], "role").Brief(), "), so it would not be trained on; ",
        field == "content" ? "give it a role that the template knows, or remove the message"
                           : "move it into the content, or remove that field");
  }
  return dropped_reasoning;
}

}  // namespace weft
