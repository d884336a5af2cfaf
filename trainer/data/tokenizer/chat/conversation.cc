#include "trainer/data/tokenizer/chat/conversation.h"

#include <algorithm>
#include <utility>

#include "autograd/base/status.h"
#include "trainer/data/tokenizer/fields.h"

namespace weft::trainer {
namespace {

constexpr auto kSpokenFields =
    std::to_array<std::string_view>({"content", "refusal", "tool_calls", "tool_call",
                                     "function_call", "function_calls", "tools", "functions"});
constexpr auto kBookkeepingFields = std::to_array<std::string_view>({"id", "index", "type"});

}  // namespace

Conversation::Conversation(const jinja::Template& statements, const Json::Array& messages,
                           std::vector<jinja::Variable> variables)
    : statements_(statements), variables_(std::move(variables)) {
  for (const Json& message : messages) {
    for (const auto& [name, value] : *message.object()) {
      if (name == "role") continue;
      const std::string field = name == "content" ? name : SnakeCase(name);
      const auto add = [&](std::span<const std::string_view> fields, Part::Kind kind) {
        const auto known = std::ranges::find(fields, field);
        if (known != fields.end()) AddParts(value, {nullptr, size(), *known, kind}, false);
      };
      add(kSpokenFields, Part::Kind::kPlain);
      add(kReasoningFields, Part::Kind::kReasoning);
      add(std::array<std::string_view, 1>{"tool_responses"}, Part::Kind::kToolResult);
    }
    messages_.push_back(&message);
  }
}

void Conversation::AddParts(const Json& value, const Part& outer, bool in_arguments) {
  if (value.array() != nullptr) {
    for (const Json& item : *value.array()) AddParts(item, outer, in_arguments);
  } else if (value.object() != nullptr) {
    for (const auto& [name, member] : *value.object()) {
      if (!in_arguments && std::ranges::count(kBookkeepingFields, name) > 0) continue;
      Part inner = outer;
      if (!in_arguments && name == "name" && outer.kind == Part::Kind::kPlain) {
        inner.kind = Part::Kind::kCallName;
      }
      AddParts(member, inner, in_arguments || name == "arguments");
    }
  } else if (in_arguments || !value.is_null()) {
    part_of_value_[&value] = parts_.size();
    parts_.emplace_back(outer).value = &value;
  }
}

absl::StatusOr<Transcript> Conversation::Render(size_t count, bool prompts) const {
  return RenderWith(count, {}, prompts);
}

absl::StatusOr<Transcript> Conversation::RenderWith(size_t count, std::span<const Json> others,
                                                    bool prompts) const {
  std::vector<const Json*> messages(messages_.begin(), messages_.begin() + count);
  for (const Json& other : others) messages.push_back(&other);
  const Json flag = prompts;
  std::vector<jinja::Variable> variables = variables_;
  variables.push_back({"add_generation_prompt", &flag});
  Transcript transcript;
  WEFT_ASSIGN_OR_RETURN(transcript.rendering, jinja::Render(statements_, messages, variables));
  std::vector<bool> seen(parts_.size());
  for (const jinja::Origin& origin : transcript.rendering.origins) {
    const auto found = part_of_value_.find(origin.source);
    if (found == part_of_value_.end()) continue;
    const Part& part = parts_[found->second];
    if (part.kind == Part::Kind::kCallName && seen[found->second]) continue;
    seen[found->second] = true;
    // Text that replaces parts of several messages at once is taken for the first one's.
    if (!transcript.pieces.empty() && origin.begin < transcript.pieces.back().end) continue;
    transcript.pieces.push_back({{origin.begin, origin.end}, &part});
  }
  return transcript;
}

bool IsWithin(const Json* source, const Json& value) {
  if (value.array() != nullptr) {
    return std::ranges::any_of(*value.array(),
                               [&](const Json& item) { return IsWithin(source, item); });
  }
  if (value.object() != nullptr) {
    return std::ranges::any_of(*value.object(),
                               [&](const auto& member) { return IsWithin(source, member.second); });
  }
  return source == &value;
}

}  // namespace weft::trainer
