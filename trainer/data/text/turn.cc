#include "trainer/data/text/turn.h"

#include <algorithm>
#include <array>
#include <string>
#include <string_view>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "autograd/base/status.h"
#include "trainer/data/tokenizer/fields.h"

namespace weft::trainer {
namespace {

// `names` are separated by spaces.
bool IsAmong(std::string_view name, std::string_view names) {
  const auto each = absl::StrSplit(names, ' ');
  return std::find(each.begin(), each.end(), name) != each.end();
}

Json WithoutNulls(const Json& value) {
  if (value.array() != nullptr) {
    Json::Array items;
    for (const Json& item : *value.array()) items.push_back(WithoutNulls(item));
    return items;
  }
  if (value.object() == nullptr) return value;
  Json::Object members;
  for (const auto& [key, member] : *value.object()) {
    if (!member.is_null()) members.emplace_back(key, WithoutNulls(member));
  }
  return members;
}

// `function` with its `arguments` as an object, whatever they were named and even if they were JSON
// text or absent.
Json WithArguments(const Json& function) {
  const Json* given = nullptr;
  for (const char* name : {"arguments", "args", "input", "parameters"}) {
    if (given == nullptr) given = Column(function, name);
  }
  const bool has_none =
      given == nullptr || (given->string() != nullptr && given->string()->empty());
  Json::Object members;
  for (const auto& [key, value] : *function.object()) {
    if (!value.is_null()) members.emplace_back(&value == given ? "arguments" : key, value);
  }
  Json standard = std::move(members);
  standard.Set("arguments", has_none ? Json::Object() : ParsedIfJson(*given));
  return standard;
}

// Takes the function alone too, as LangChain, Gemini and Anthropic write it. The other members of a
// call in OpenAI's form go to the template, which is checked to print them.
absl::StatusOr<Json> StandardCall(const Json& written, const DataFile& file) {
  Json call = StoredObject(written, file);
  const bool is_wrapped = FieldOf(call, "function").object() != nullptr;
  const Json& given = is_wrapped ? FieldOf(call, "function") : call;
  if (FieldOf(given, "name").string() == nullptr)
    return InvalidArgument("expected a tool call with a name, found ", written.Brief());
  Json function = WithArguments(given);
  if (!is_wrapped) {
    call = Json::Object();
    for (const auto& [key, value] : *function.object()) {
      if (IsAmong(key, "id call_id")) {
        call.Set("id", value);
      } else if (!IsAmong(key, "name arguments type index")) {
        return InvalidArgument(Json(key).Brief(), " of the tool call ", written.Brief(),
                               " would not reach the tokens; name it arguments, or remove it");
      }
    }
    call.Set("type", "function");
    function = Json::Object{{"name", FieldOf(function, "name")},
                            {"arguments", FieldOf(function, "arguments")}};
  }
  call.Set("function", std::move(function));
  return call;
}

// A record such as a search result may have a `text` too, but then among other members.
bool IsTextPart(const Json& item) {
  const Json* text = Column(item, "text");
  return text != nullptr && (IsAmong(TextField(item, "type"), "text input_text output_text") ||
                             std::ranges::all_of(*item.object(), [&](const auto& member) {
                               return &member.second == text || member.second.is_null();
                             }));
}

// Gathers what a turn says, whichever of its members hold it.
class TurnParts {
 public:
  explicit TurnParts(const DataFile& file) : file_(file) {}

  // One call or a list of them, perhaps as JSON text.
  absl::Status AddCalls(const Json& field) {
    if (field.string() != nullptr && field.string()->empty()) return absl::OkStatus();
    const Json calls = ParsedIfJson(field);
    for (const Json& call : calls.array() != nullptr ? *calls.array() : Json::Array{calls}) {
      WEFT_ASSIGN_OR_RETURN(calls_.emplace_back(), StandardCall(call, file_));
    }
    return absl::OkStatus();
  }

  // Some exporters write the same reasoning under two names.
  absl::Status AddReasoning(std::string_view name, const std::string& text) {
    if (reasoning_.empty()) reasoning_ = text;
    if (text.empty() || reasoning_ == text) return absl::OkStatus();
    return InvalidArgument("has two reasoning fields that differ; remove ", name);
  }

  absl::Status AddContent(const Json& content, bool is_tool_result) {
    const bool has_parts = content.array() != nullptr &&
                           (!is_tool_result || (!content.array()->empty() &&
                                                std::ranges::all_of(*content.array(), IsTextPart)));
    if (has_parts) return AddParts(*content.array());
    content_ = is_tool_result ? content : TextIfInteger(content);
    if (content_.string() != nullptr) return absl::OkStatus();
    if (!is_tool_result)
      return InvalidArgument("expected a string or a list of parts, found ", content.Brief());
    content_ = StoredObject(content, file_);
    return absl::OkStatus();
  }

  void MoveInto(Json& turn) {
    if (!content_.is_null()) turn.Set("content", std::move(content_));
    if (!reasoning_.empty()) turn.Set("reasoning_content", std::move(reasoning_));
    if (!calls_.empty()) turn.Set("tool_calls", std::move(calls_));
  }

 private:
  absl::Status AddParts(const Json::Array& parts) {
    std::string text;
    for (const Json& part : parts) {
      const std::string_view type = TextField(part, "type");
      const bool is_reasoning = IsAmong(type, "thinking reasoning");
      const Json* said = part.string() != nullptr ? &part : Column(part, "text");
      if (said == nullptr && is_reasoning) said = Column(part, type);
      if (said == nullptr || said->string() == nullptr ||
          !(is_reasoning || said == &part || IsTextPart(part))) {
        return InvalidArgument("only parts of text can be trained on, not ", part.Brief());
      }
      (is_reasoning ? reasoning_ : text) += *said->string();
    }
    content_ = std::move(text);
    return absl::OkStatus();
  }

  const DataFile& file_;
  Json content_;
  std::string reasoning_;
  Json::Array calls_;
};

// The member that holds the turn's `name`: the one that `file` maps it to, or else the one of that
// name, or else ShareGPT's.
const Json* TurnField(const Json& turn, std::string_view name, std::string_view share_gpt_name,
                      const DataFile& file, FieldSet& found) {
  if (const auto mapped = file.format.fields.find(name); mapped != file.format.fields.end()) {
    if (const Json* field = Column(turn, SnakeCase(mapped->second))) {
      found |= FieldBit(name);
      return field;
    }
  }
  const Json* field = Column(turn, name);
  return field != nullptr ? field : Column(turn, share_gpt_name);
}

}  // namespace

std::string UsualRole(const std::string& role) {
  constexpr auto kRoles = std::to_array<std::pair<std::string_view, std::string_view>>({
      {"system", "system"},
      {"user", "user human"},
      {"assistant",
       "assistant gpt chatgpt bard bing claude gemini model bot chatbot ai function_call "
       "tool_call"},
      {"tool", "tool observation function function_response tool_response"},
  });
  for (const auto& [usual, others] : kRoles) {
    if (IsAmong(SnakeCase(role), others) || IsAmong(absl::AsciiStrToLower(role), others))
      return std::string(usual);
  }
  return role;
}

absl::StatusOr<Json> StandardTurn(const Json& turn, const DataFile& file, bool keeps_role,
                                  FieldSet& found) {
  if (turn.string() != nullptr) {
    const Json parsed = ParsedIfJson(turn);
    if (parsed.object() != nullptr) return StandardTurn(parsed, file, keeps_role, found);
  }
  const auto lacks = [&](std::string_view name) {
    return InvalidArgument("expected a string as ", name, " in ", turn.Brief(),
                           "; if it has another name, give that as ", name, " in fields");
  };
  const Json* written_role = TurnField(turn, "role", "from", file, found);
  const Json* content = TurnField(turn, "content", "value", file, found);
  if (written_role == nullptr || written_role->string() == nullptr) return lacks("role");
  const std::string role =
      keeps_role ? *written_role->string() : UsualRole(*written_role->string());

  TurnParts parts(file);
  if (content != nullptr) {
    // ShareGPT writes a call as a turn of its own.
    const bool is_call = role == "assistant" && written_role->string()->ends_with("_call");
    WEFT_RETURN_IF_ERROR(is_call ? parts.AddCalls(*content)
                                 : parts.AddContent(*content, IsAmong(role, "tool ipython")));
  }
  Json::Object others;
  for (const auto& [key, value] : *turn.object()) {
    if (value.is_null() || &value == written_role || &value == content) continue;
    const std::string name = SnakeCase(key);
    if (IsAmong(name, "tool_calls tool_call function_call function_calls")) {
      WEFT_RETURN_IF_ERROR(parts.AddCalls(value));
    } else if (value.string() != nullptr && std::ranges::count(kReasoningNames, name) > 0) {
      WEFT_RETURN_IF_ERROR(parts.AddReasoning(name, *value.string()));
    } else if (name != "role" && name != "content") {
      others.emplace_back(IsAmong(name, "name tool_call_id") ? name : key, value);
    }
  }
  Json standard = Json::Object{{"role", role}};
  parts.MoveInto(standard);
  if (standard.object()->size() == 1) return lacks("content");
  for (auto& [key, value] : others) standard.Set(key, std::move(value));
  return standard;
}

Json StoredObject(const Json& value, const DataFile& file) {
  if (value.string() != nullptr) return ParsedIfJson(value);
  return file.syntax == RowSyntax::kParquet ? WithoutNulls(value) : value;
}

}  // namespace weft::trainer
