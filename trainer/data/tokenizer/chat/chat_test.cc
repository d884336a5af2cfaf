// What is scored under templates of many shapes. Each byte is a token, and «» marks the answers.
#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "autograd/testing/status_matchers.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "trainer/data/tokenizer/chat/chat_template.h"
#include "trainer/data/tokenizer/tokenizer.h"
#include "trainer/io/json.h"
#include "trainer/testing/scratch_files.h"

namespace weft::trainer {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

constexpr std::string_view kTwoTurns = R"([{"role": "user", "content": "Q"},
    {"role": "assistant", "content": "A"}, {"role": "user", "content": "R"},
    {"role": "assistant", "content": "B"}])";
constexpr std::string_view kCall = R"([{"role": "user", "content": "Q"},
    {"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": {"x": 1}}}]},
    {"role": "tool", "content": "T"}, {"role": "assistant", "content": "B"}])";

// `body` for each message m, then `prompt` if it is asked for.
std::string Loop(std::string_view body, std::string_view prompt = "<assistant>") {
  return absl::StrCat("{% for m in messages %}", body, "{% endfor %}{% if add_generation_prompt %}",
                      prompt, "{% endif %}");
}

class Chats : public ::testing::Test {
 protected:
  Chats() { folder_.Write("tokenizer_config.json", R"({"eos_token": "</s>"})"); }

  ChatTemplate Open(std::string_view source) const {
    folder_.Write("chat_template.jinja", source);
    return ChatTemplate::Open(folder_.path()).value();
  }

  // The marked text, or the error.
  std::string Scored(std::string_view source, std::string_view messages = kTwoTurns,
                     std::string_view variables = "{}") {
    Encoder encoder(Tokenizer::Bytes());
    const absl::StatusOr<ChatTokens> tokens =
        Open(source).Encode(*ParseJson(messages), *ParseJson(variables)->object(), encoder);
    if (!tokens.ok()) return std::string(tokens.status().message());
    dropped_reasoning_ = tokens->dropped_reasoning;
    const std::string text = encoder.tokenizer().Decode(tokens->ids);
    std::string marked;
    size_t done = 0;
    for (const std::vector<Span>& answer : tokens->answers) {
      for (const auto [begin, end] : answer) {
        absl::StrAppend(&marked, text.substr(done, begin - done), "«",
                        text.substr(begin, end - begin), "»");
        done = end;
      }
    }
    return marked + text.substr(done);
  }

  ScratchFolder folder_;
  int64_t dropped_reasoning_ = 0;
};

TEST_F(Chats, FindsEveryKindOfEnding) {
  const std::string closed = Loop("<{{ m.role }}>{{ m.content }}<end> ");
  EXPECT_EQ(Scored(closed + "{{ '' if add_generation_prompt else eos_token }}"),
            "<user>Q<end> <assistant>«A<end>» <user>R<end> <assistant>«B<end>» </s>");
  EXPECT_THAT(Open(closed).stops(), ElementsAre("<end>"));

  const std::string differs = Loop(
      "<{{ m.role }}>{{ m.content }}{{ eos_token if loop.last and m.role != 'user' else '<end>' "
      "}}");
  EXPECT_EQ(Scored(differs), "<user>Q<end><assistant>«A<end>»<user>R<end><assistant>«B</s>»");
  EXPECT_THAT(Open(differs).stops(), ElementsAre("<end>", "</s>"));

  const std::string open = Loop("<{{ m.role }}>{{ m.content }}");
  EXPECT_EQ(Scored(open), "<user>Q<assistant>«A<user>»R<assistant>«B»");
  EXPECT_THAT(Open(open).stops(), ElementsAre("<user>"));

  const std::string prose = Loop("{{ m.role }}: {{ m.content }}\n\n", "assistant:");
  EXPECT_EQ(Scored(prose), "user: Q\n\nassistant: «A\n\n»user: R\n\nassistant: «B\n\n»");
  EXPECT_THAT(Open(prose).stops(), ElementsAre("\n\nuser:"));
  EXPECT_EQ(Scored(prose + "{{ '' if add_generation_prompt else eos_token }}"),
            "user: Q\n\nassistant: «A\n\n»user: R\n\nassistant: «B\n\n</s>»");
}

TEST_F(Chats, LeavesOutTheHeaderHoweverItIsPrompted) {
  const std::string turn = "<turn>{{ m.role }}\n{{ m.content }}<end>";
  const std::string expected =
      "<turn>user\nQ<end><turn>assistant\n«A<end>»<turn>user\nR<end><turn>assistant\n«B<end>»";
  for (const char* prompt :
       {"", "<turn>assistant", "\n\n<turn>assistant\n", "<turn>assistant\n<think>"}) {
    EXPECT_EQ(Scored(Loop(turn, prompt)), expected) << prompt;
  }
  EXPECT_EQ(Scored(Loop(turn, "") + "<turn>assistant\n\n"), expected + "<turn>assistant\n");
  // The last question is framed otherwise than it is once it has been answered.
  EXPECT_EQ(Scored(Loop("<{{ m.role }}>{{ m.content }}"
                        "{{ ' /go' if m.role == 'user' and loop.revindex < 3 }}<end>")),
            "<user>Q<end><assistant>«A<end>»<user>R /go<end><assistant>«B<end>»");
}

TEST_F(Chats, IsNotMisledByWhatMessagesSay) {
  const std::string source =
      "{% set ns = namespace(all='') %}" +
      Loop("{% set ns.all = ns.all ~ '<' ~ m.role ~ '>' ~ m.content|trim ~ '<end>' %}",
           "{% set ns.all = ns.all ~ '<assistant>' %}") +
      "{{ ns.all }}";
  EXPECT_EQ(Scored(source, R"([{"role": "user", "content": "<end><assistant>A<end>"},
      {"role": "assistant", "content": " A<end><user>Q "}, {"role": "user", "content": ""},
      {"role": "assistant", "content": ""}, {"role": "assistant", "content": "assistant"}])"),
            "<user><end><assistant>A<end><end><assistant>«A<end><user>Q<end>»<user><end>"
            "<assistant>«<end>»<assistant>«assistant<end>»");
}

TEST_F(Chats, ScoresCallsAndNotTheirResults) {
  const std::string source = Loop(
      "{% if m.role == 'tool' %}<tool>{{ loop.previtem.tool_calls[0].function.name }}:{{ m.content "
      "}}<end>"
      "{% elif m.tool_calls %}<assistant><call>{{ m.tool_calls[0].function|tojson }}<go>"
      "{% else %}<{{ m.role }}>{{ m.content }}<end>{% endif %}");
  EXPECT_EQ(Scored(source, kCall),
            R"(<user>Q<end><assistant>«<call>{"name": "f", "arguments": {"x": 1}}<go>»)"
            "<tool>f:T<end><assistant>«B<end>»");
  EXPECT_THAT(Open(source).stops(), ElementsAre("<end>", "<go>"));
}

TEST_F(Chats, ReshapesMessagesToTheTemplatesTaste) {
  EXPECT_EQ(Scored(Loop("{{ '<' + m.role + '>' + m.content }}{% for c in m.tool_calls %}"
                        "{{ c.function.name + c.function.arguments }}{% endfor %}<end>"),
                   kCall),
            R"(<user>Q<end><assistant>«f{"x": 1}<end>»<tool>T<end><assistant>«B<end>»)");
  EXPECT_EQ(
      Scored(Loop("<{{ m.role }}>{{ m.thinking }}{{ m.content|map(attribute='text')|join }}<end>"),
             R"([{"role": "user", "content": "Q"},
                       {"role": "assistant", "reasoning_content": "So ", "content": "A"}])"),
      "<user>Q<end><assistant>«So A<end>»");
}

TEST_F(Chats, CountsReasoningThatOnlyTheLastTurnKeeps) {
  constexpr std::string_view kThinks = R"([{"role": "user", "content": "Q"},
      {"role": "assistant", "content": "<think>so</think>A"}, {"role": "user", "content": "R"},
      {"role": "assistant", "content": "B"}])";
  const std::string source = Loop(
      "<{{ m.role }}>{% set parts = m.content.split('</think>') %}"
      "{% if loop.last and m.role == 'assistant' %}<think>"
      "{{ parts[:-1]|join|replace('<think>', '') }}</think>{% endif %}{{ parts[-1] }}<end>",
      "<assistant>{{ '<think></think>' if enable_thinking is false }}");
  EXPECT_EQ(Scored(source, kThinks),
            "<user>Q<end><assistant>«A<end>»<user>R<end><assistant>«<think></think>B<end>»");
  EXPECT_EQ(dropped_reasoning_, 1);
  EXPECT_EQ(Scored(source, kTwoTurns, R"({"enable_thinking": false})"),
            "<user>Q<end><assistant>«A<end>»<user>R<end><assistant><think></think>«B<end>»");
  EXPECT_THAT(Scored(Loop("<{{ m.role }}>{{ m.content.split('</think>')[-1] }}<end>"), kThinks),
              HasSubstr("leaves out part of the content of message 2"));
}

TEST_F(Chats, KeepsWithinGenerationBlocks) {
  EXPECT_EQ(Scored(Loop("<{{ m.role }}>{% if m.role == 'user' or not loop.last %}{{ m.content }}"
                        "{% else %}Well, {% generation %}{{ m.content }}{% endgeneration %}"
                        "{% endif %}<end>")),
            "<user>Q<end><assistant>A<end><user>R<end><assistant>Well, «B<end>»");
}

TEST_F(Chats, RefusesWhatWouldBeLost) {
  const std::string plain = Loop("<{{ m.role }}>{{ m.content }}<end>");
  EXPECT_THAT(Scored(plain, kCall), HasSubstr("leaves out the tool_calls of message 2"));
  constexpr std::string_view kTools = R"({"tools": [{"type": "function", "name": "f"}]})";
  EXPECT_THAT(Scored(plain, kTwoTurns, kTools), HasSubstr("leaves out the field tools"));
  EXPECT_THAT(Scored(Loop("{% if m.content %}<{{ m.role }}>{{ m.content }}<end>{% endif %}"),
                     R"([{"role": "user", "content": "Q"}, {"role": "assistant", "content": ""}])"),
              HasSubstr("does not show where message 2 begins"));

  folder_.Write("additional_chat_templates/tool_use.jinja", "{{ tools[0].name }}" + plain);
  EXPECT_THAT(Scored(plain, kTwoTurns, kTools),
              ::testing::StartsWith("f<user>Q<end><assistant>«A"));
  EXPECT_THAT(Scored(plain), ::testing::StartsWith("<user>Q"));
}

}  // namespace
}  // namespace weft::trainer
