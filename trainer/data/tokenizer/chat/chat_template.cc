#include "trainer/data/tokenizer/chat/chat_template.h"

#include <algorithm>
#include <array>
#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "autograd/base/status.h"
#include "trainer/data/tokenizer/chat/jinja.h"
#include "trainer/data/tokenizer/fields.h"
#include "trainer/data/tokenizer/settings.h"
#include "trainer/data/tokenizer/unicode.h"
#include "trainer/io/path.h"
#include "trainer/io/text.h"

namespace weft::trainer {
namespace {

// A template does not mark which of its text is the assistant's, so each family of templates lists
// the strings that open and close such a turn.
struct Family {
  std::string_view mark;
  std::string_view before_answer;
  std::string_view end_of_turn;
};

constexpr auto kFamilies = std::to_array<Family>({
    {"<|im_start|>", "<|im_start|>assistant\n", "<|im_end|>"},
    {"<|start_header_id|>", "<|start_header_id|>assistant<|end_header_id|>\n\n", "<|eot_id|>"},
});

struct Source {
  std::string path;
  std::string text;
};

absl::StatusOr<Source> ReadSource(const std::string& folder, const Json& settings) {
  if (std::string path = JoinPath(folder, "chat_template.jinja"); PathExists(path)) {
    WEFT_ASSIGN_OR_RETURN(std::string text, ReadText(path));
    return Source{std::move(path), std::move(text)};
  }
  std::string_view text = TextField(settings, "chat_template");
  for (const Json& named : ListField(settings, "chat_template")) {
    if (TextField(named, "name") == "default") text = TextField(named, "template");
  }
  if (text.empty()) {
    return InvalidArgument(folder, ": has no chat template, in chat_template.jinja or in ",
                           "tokenizer_config.json");
  }
  return Source{JoinPath(folder, "tokenizer_config.json"), std::string(text)};
}

absl::Status CheckMessages(const Json& messages) {
  if (messages.array() == nullptr || messages.array()->empty()) {
    return InvalidArgument("expected a list of messages, found ", messages.Brief());
  }
  for (const Json& message : *messages.array()) {
    for (const char* field : {"role", "content"}) {
      const std::string* text = FieldOf(message, field).string();
      if (text == nullptr) {
        return InvalidArgument("expected a string as ", field, " in ", message.Brief());
      }
      if (ValidUtf8Bytes(*text) < text->size()) return InvalidArgument("is not valid UTF-8");
    }
  }
  return absl::OkStatus();
}

// Finds places of a text among its tokens, from left to right.
class TokenFinder {
 public:
  TokenFinder(std::string_view text, std::span<const int32_t> ids, Encoder& encoder)
      : text_(text), ids_(ids), encoder_(encoder) {}

  // The count of tokens that lie wholly before `offset`.
  absl::StatusOr<size_t> TokensBefore(size_t offset) {
    WEFT_ASSIGN_OR_RETURN(const std::vector<int32_t> start,
                          encoder_.Encode(text_.substr(offset_, offset - offset_)));
    // The text up to there has the same tokens, except in its last word.
    const size_t same = std::ranges::mismatch(start, ids_.subspan(index_)).in1 - start.begin();
    const Tokenizer& tokenizer = encoder_.tokenizer();
    int64_t bytes_left = std::ssize(tokenizer.Decode(std::span(start).subspan(same)));
    size_t count = index_ + same;
    for (; count < ids_.size(); ++count) {
      bytes_left -= std::ssize(tokenizer.Decode(ids_[count]));
      if (bytes_left < 0) break;
    }
    return count;
  }

  // No word spans the start of an added token, so what is before it need not be encoded again.
  void SkipToAddedToken(size_t offset, size_t index) {
    offset_ = offset;
    index_ = index;
  }

 private:
  std::string_view text_;
  std::span<const int32_t> ids_;
  Encoder& encoder_;
  size_t offset_ = 0;
  size_t index_ = 0;
};

constexpr auto kSpokenFields = std::to_array<std::string_view>(
    {"content", "refusal", "tool_calls", "tool_call", "function_call", "function_calls",
     "tool_responses", "tools", "functions"});
constexpr auto kReasoningFields =
    std::to_array<std::string_view>({"reasoning_content", "reasoning", "thinking", "thought"});

// Fields of a tool call that most templates have no use for.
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

// Fails, naming the message, if its content, a tool call or its reasoning would not be rendered.
// Some templates print reasoning only for the latest turn, on purpose. That is no error, and the
// result counts the turns which lose theirs so.
//
// Searching the rendered text would not do, since a short message such as "Yes" may stand in it by
// chance. So each part gets a marker of its own, and the conversation is rendered once more.
absl::StatusOr<int64_t> CheckNothingIsDropped(const Json::Array& messages,
                                              const ChatTemplate& chat) {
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

  WEFT_ASSIGN_OR_RETURN(const std::string text, chat.Render(marked, {}));
  int64_t dropped_reasoning = 0;
  for (size_t i = 0; i < parts.size(); ++i) {
    if (absl::StrContains(text, Marker(i))) continue;
    const auto [message, field, is_reasoning] = parts[i];
    if (is_reasoning) {
      const Json::Array so_far(marked.begin(), marked.begin() + message + 1);
      WEFT_ASSIGN_OR_RETURN(const std::string as_latest, chat.Render(so_far, {}));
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

}  // namespace

struct ChatTemplate::Parsed {
  absl::StatusOr<jinja::Rendering> Render(const Json& messages, const Json::Object& given) const {
    WEFT_RETURN_IF_ERROR(CheckMessages(messages));
    // Without strftime_now, Llama 3.2 takes its own fixed date, and the data is the same each day.
    Json::Object variables = {{"messages", messages},
                              {"add_generation_prompt", false},
                              {"tools", Json()},
                              {"documents", Json()}};
    variables.insert(variables.end(), named_tokens.begin(), named_tokens.end());
    variables.insert(variables.end(), given.begin(), given.end());
    absl::StatusOr<jinja::Rendering> rendering = jinja::Render(statements, variables);
    WEFT_RETURN_IF_ERROR(WithContext(rendering.status(), name));
    return rendering;
  }

  std::string name;
  Family family;
  std::vector<jinja::Statement> statements;
  Json::Object named_tokens;
};

absl::StatusOr<ChatTemplate> ChatTemplate::Open(const std::string& folder) {
  WEFT_ASSIGN_OR_RETURN(const Json settings, ReadTokenizerSettings(folder));
  WEFT_ASSIGN_OR_RETURN(const Source source, ReadSource(folder, settings));
  auto parsed = std::make_shared<Parsed>();
  parsed->name = absl::StrCat("the chat template in ", source.path);
  const auto* family = std::ranges::find_if(
      kFamilies, [&](const Family& each) { return absl::StrContains(source.text, each.mark); });
  if (family == kFamilies.end()) {
    return InvalidArgument(parsed->name, " is not supported: only the ChatML and Llama 3 families ",
                           "are, and it starts ", Json(source.text).Brief());
  }
  parsed->family = *family;
  absl::StatusOr<std::vector<jinja::Statement>> statements = jinja::Parse(source.text);
  WEFT_RETURN_IF_ERROR(WithContext(statements.status(), parsed->name));
  parsed->statements = *std::move(statements);
  for (const auto& [name, token] : NamedTokens(settings))
    parsed->named_tokens.emplace_back(name, ContentOfToken(token));
  return ChatTemplate(std::move(parsed));
}

std::string_view ChatTemplate::end_of_turn() const { return parsed_->family.end_of_turn; }

absl::StatusOr<std::string> ChatTemplate::Render(const Json& messages,
                                                 const Json::Object& given) const {
  WEFT_ASSIGN_OR_RETURN(jinja::Rendering rendering, parsed_->Render(messages, given));
  return std::move(rendering.text);
}

// Turns are found from the template's loop over the messages, not by searching the text, so a
// message that quotes the turn markers does not start an answer.
absl::StatusOr<ChatTokens> ChatTemplate::Encode(const Json& messages, const Json::Object& given,
                                                Encoder& encoder) const {
  WEFT_ASSIGN_OR_RETURN(const jinja::Rendering rendering, parsed_->Render(messages, given));
  const std::string_view text = rendering.text;
  const Family& family = parsed_->family;
  ChatTokens tokens;
  WEFT_RETURN_IF_ERROR(encoder.Append(text, tokens.ids));
  const std::optional<int32_t> end_token = encoder.tokenizer().FindAdded(family.end_of_turn);
  TokenFinder finder(text, tokens.ids, encoder);
  size_t done = 0;
  for (const jinja::Rendering::Turn& turn : rendering.turns) {
    if (turn.role != "assistant" || turn.begin < done) continue;
    const size_t header = text.substr(0, turn.end).find(family.before_answer, turn.begin);
    const size_t ending = text.substr(0, turn.end).rfind(family.end_of_turn);
    if (header == text.npos || ending == text.npos || ending < header) continue;
    done = ending + family.end_of_turn.size();
    WEFT_ASSIGN_OR_RETURN(const size_t begin,
                          finder.TokensBefore(header + family.before_answer.size()));
    WEFT_ASSIGN_OR_RETURN(const size_t end, finder.TokensBefore(done));
    tokens.answers.push_back({{begin, std::max(begin, end)}});
    if (end > begin && tokens.ids[end - 1] == end_token) finder.SkipToAddedToken(ending, end - 1);
  }
  const auto is_answer = [](const Json& message) {
    return TextField(message, "role") == "assistant";
  };
  if (std::ssize(tokens.answers) != std::ranges::count_if(*messages.array(), is_answer)) {
    return InvalidArgument(parsed_->name, " is not supported: it does not put each of the ",
                           "assistant's turns between ", Json(family.before_answer).Dump(), " and ",
                           Json(family.end_of_turn).Dump());
  }
  WEFT_ASSIGN_OR_RETURN(tokens.dropped_reasoning, CheckNothingIsDropped(*messages.array(), *this));
  return tokens;
}

}  // namespace weft::trainer
