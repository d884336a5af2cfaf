#include "trainer/data/tokenizer/chat/chat_template.h"

#include <algorithm>
#include <optional>

#include "absl/strings/str_cat.h"
#include "autograd/base/status.h"
#include "trainer/data/tokenizer/chat/answers.h"
#include "trainer/data/tokenizer/chat/conversation.h"
#include "trainer/data/tokenizer/chat/dialect.h"
#include "trainer/data/tokenizer/chat/jinja/parser.h"
#include "trainer/data/tokenizer/chat/omissions.h"
#include "trainer/data/tokenizer/chat/template_files.h"
#include "trainer/data/tokenizer/chat/token_finder.h"
#include "trainer/data/tokenizer/settings.h"

namespace weft::trainer {
namespace {

struct ParsedTemplate {
  std::string name;  // For messages.
  jinja::Template statements;
  Dialect dialect;
};

absl::Status AddTokenVariables(const std::string& folder, Json::Object& variables) {
  WEFT_ASSIGN_OR_RETURN(Json settings, ReadTokenizerSettings(folder));
  // GPT-2's files do not name its special tokens, since its class in `transformers` does.
  const Json config = ReadOptionalObject(folder, "config.json").value_or(Json());
  const std::string_view tokenizer_class = TextField(settings, "tokenizer_class");
  if (tokenizer_class.empty() ? TextField(config, "model_type") == "gpt2"
                              : tokenizer_class.starts_with("GPT2Tokenizer")) {
    for (const char* name : {"bos_token", "eos_token", "unk_token"}) {
      if (settings.Find(name) == nullptr) settings.Set(name, "<|endoftext|>");
    }
  }
  for (const auto& [name, token] : NamedTokens(settings)) {
    variables.emplace_back(name, ContentOfToken(token));
  }
  return absl::OkStatus();
}

absl::Status CheckMessages(const Json& messages) {
  if (messages.array() == nullptr || messages.array()->empty()) {
    return InvalidArgument("expected a list of messages, found ", messages.Brief());
  }
  for (const Json& message : *messages.array()) {
    if (FieldOf(message, "role").string() == nullptr) {
      return InvalidArgument("expected a string as role in ", message.Brief());
    }
    const auto has = [&](std::string_view field) { return !FieldOf(message, field).is_null(); };
    const bool says_other_things = has("tool_calls") || std::ranges::any_of(kReasoningFields, has);
    const std::string_view role = TextField(message, "role");
    if ((role == "tool" || role == "ipython") && has("content")) continue;  // It may be any JSON.
    if (FieldOf(message, "content").string() == nullptr && (has("content") || !says_other_things)) {
      return InvalidArgument("expected a string as content in ", message.Brief());
    }
  }
  return absl::OkStatus();
}

// Changes that some templates insist on. Each returns whether it found anything to change.

bool AddEmptyContent(Json& message, const Dialect& dialect) {
  if (!FieldOf(message, "content").is_null()) return false;
  message.Set("content", FieldOf(dialect.Message("assistant", ""), "content"));
  return true;
}

bool WriteArgumentsAsText(Json& message, const Dialect& /*dialect*/) {
  Json::Array calls = ListField(message, "tool_calls");
  bool has_changed = false;
  for (Json& call : calls) {
    Json function = FieldOf(call, "function");
    if (FieldOf(function, "arguments").object() == nullptr) continue;
    function.Set("arguments", FieldOf(function, "arguments").Dump());
    call.Set("function", std::move(function));
    has_changed = true;
  }
  if (has_changed) message.Set("tool_calls", std::move(calls));
  return has_changed;
}

bool WriteResultAsText(Json& message, const Dialect& dialect) {
  const Json& content = FieldOf(message, "content");
  if (content.is_null() || content.string() != nullptr || dialect.wants_content_parts) return false;
  message.Set("content", content.Dump());
  return true;
}

// A chat in the first form that its template renders.
class RenderedChat {
 public:
  absl::Status Render(const ParsedTemplate& parsed, const Json::Array& messages,
                      const std::vector<jinja::Variable>& variables, bool prompts) {
    const auto attempt = [&](const Json::Array& form) {
      chat_.emplace(parsed.statements, form, variables);
      transcript_ = chat_->Render(form.size(), prompts);
      return transcript_.ok();
    };
    const Dialect& dialect = parsed.dialect;
    const auto adapt = [&] {
      for (const Json& message : messages) reshaped_.push_back(dialect.Adapted(message));
    };
    if (!std::ranges::all_of(messages, [&](const Json& x) { return dialect.Takes(x); })) adapt();
    if (attempt(reshaped_.empty() ? messages : reshaped_)) return absl::OkStatus();
    const absl::Status first_error = transcript_.status();
    if (reshaped_.empty()) adapt();
    for (const auto change : {AddEmptyContent, WriteResultAsText, WriteArgumentsAsText}) {
      bool has_changed = false;
      for (Json& message : reshaped_) has_changed |= change(message, dialect);
      if (has_changed && attempt(reshaped_)) return absl::OkStatus();
    }
    return WithContext(first_error, parsed.name);
  }

  const Conversation& chat() const { return *chat_; }
  const Transcript& transcript() const { return *transcript_; }

 private:
  Json::Array reshaped_;
  std::optional<Conversation> chat_;
  absl::StatusOr<Transcript> transcript_;
};

}  // namespace

struct ChatTemplate::Templates {
  std::vector<jinja::Variable> VariablesWith(const Json::Object& given) const {
    std::vector<jinja::Variable> variables;
    variables.reserve(defaults.size() + given.size());
    for (const Json::Object* group : {&defaults, &given}) {
      for (const auto& [name, value] : *group) variables.push_back({name, &value});
    }
    return variables;
  }

  absl::StatusOr<ParsedTemplate> Parse(const TemplateFile& file) const {
    const std::string name = absl::StrCat("the chat template in ", file.path);
    absl::StatusOr<jinja::Template> statements = jinja::Parse(file.text);
    WEFT_RETURN_IF_ERROR(WithContext(statements.status(), name));
    Dialect dialect = Dialect::Of(*statements, VariablesWith({}));
    return ParsedTemplate{name, *std::move(statements), std::move(dialect)};
  }

  // Renders into `rendered`, and returns the template that it chose.
  absl::StatusOr<const ParsedTemplate*> Render(const Json& messages, const Json::Object& given,
                                               bool may_prompt, RenderedChat& rendered) const {
    WEFT_RETURN_IF_ERROR(CheckMessages(messages));
    bool has_tools = false;
    bool prompts = false;
    for (const auto& [name, value] : given) {
      has_tools |= name == "tools" && !value.is_null();
      prompts |= name == "add_generation_prompt" && may_prompt && value.boolean() == true;
    }
    const absl::StatusOr<ParsedTemplate>& parsed = has_tools && for_tools ? *for_tools : usual;
    WEFT_RETURN_IF_ERROR(parsed.status());
    WEFT_RETURN_IF_ERROR(
        rendered.Render(*parsed, *messages.array(), VariablesWith(given), prompts));
    return &*parsed;
  }

  // `transformers` defines these even if they are not given.
  Json::Object defaults = {{"tools", Json()}, {"documents", Json()}};
  // A template that cannot be used is an error only for the chats that need it.
  absl::StatusOr<ParsedTemplate> usual;
  std::optional<absl::StatusOr<ParsedTemplate>> for_tools;
  std::vector<std::string> stops;
};

absl::StatusOr<ChatTemplate> ChatTemplate::Open(const std::string& folder,
                                                const std::string& source) {
  const std::string& path = source.empty() ? folder : source;
  WEFT_ASSIGN_OR_RETURN(const auto files, ReadChatTemplates(path));
  auto templates = std::make_shared<Templates>();
  if (!folder.empty()) WEFT_RETURN_IF_ERROR(AddTokenVariables(folder, templates->defaults));
  templates->usual = InvalidArgument(path, ": none of its chat templates is named \"default\"");
  if (files.contains("default")) templates->usual = templates->Parse(files.at("default"));
  if (files.contains("tool_use")) templates->for_tools = templates->Parse(files.at("tool_use"));
  const auto& other = templates->for_tools ? *templates->for_tools : templates->usual;
  if (!other.ok()) WEFT_RETURN_IF_ERROR(templates->usual.status());
  for (const auto* parsed : {&std::as_const(templates->usual), &other}) {
    if (!parsed->ok()) continue;
    for (const std::string& stop : (*parsed)->dialect.stops) {
      if (std::ranges::count(templates->stops, stop) == 0) templates->stops.push_back(stop);
    }
  }
  return ChatTemplate(std::move(templates));
}

std::span<const std::string> ChatTemplate::stops() const { return templates_->stops; }

absl::StatusOr<std::string> ChatTemplate::Render(const Json& messages,
                                                 const Json::Object& variables) const {
  RenderedChat rendered;
  WEFT_RETURN_IF_ERROR(
      templates_->Render(messages, variables, /*may_prompt=*/true, rendered).status());
  return std::string(rendered.transcript().text());
}

absl::StatusOr<ChatTokens> ChatTemplate::Encode(const Json& messages, const Json::Object& variables,
                                                Encoder& encoder) const {
  RenderedChat rendered;
  WEFT_ASSIGN_OR_RETURN(const ParsedTemplate* parsed,
                        templates_->Render(messages, variables, /*may_prompt=*/false, rendered));
  const Transcript& whole = rendered.transcript();
  ChatTokens tokens;
  WEFT_ASSIGN_OR_RETURN(tokens.dropped_reasoning, CheckOmissions(rendered.chat(), whole));
  auto answers = FindAnswers(rendered.chat(), whole, parsed->dialect);
  WEFT_RETURN_IF_ERROR(WithContext(answers.status(), parsed->name));
  tokens.answers = *std::move(answers);
  WEFT_RETURN_IF_ERROR(encoder.Append(whole.text(), tokens.ids));
  // A token that spans the end of a header and the start of an answer is the answer's.
  TokenFinder finder(whole.text(), tokens.ids, encoder);
  for (std::vector<Span>& answer : tokens.answers) {
    for (Span& span : answer) {
      WEFT_ASSIGN_OR_RETURN(span, finder.TokensOf(span));
    }
  }
  return tokens;
}

}  // namespace weft::trainer
