// The same chat gives the same tokens and labels in every shape that data sets have it.
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "autograd/testing/status_matchers.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "trainer/data/dataset.h"
#include "trainer/data/source.h"
#include "trainer/data/text/row.h"
#include "trainer/io/text.h"
#include "trainer/testing/scratch_files.h"

namespace weft::trainer {
namespace {

using ::testing::HasSubstr;

constexpr std::string_view kToolTemplate = R"(
{%- if tools %}<|im_start|>tools
{{ tools | tojson }}<|im_end|>{% endif %}
{%- if documents %}{{ documents | tojson }}{% endif %}
{%- if tone %}({{ tone }}){% endif %}
{%- for m in messages %}<|im_start|>{{ m.role }}
{% if m.reasoning_content %}[{{ m.reasoning_content }}]{% endif %}{{ m.content or '' }}
{%- for call in m.tool_calls or [] %}{{ call.function.name }}{{ call.function.arguments | tojson }}
{%- endfor %}<|im_end|>{% endfor %}
{%- if add_generation_prompt %}<|im_start|>assistant
{% endif %})";

class RowShapes : public ::testing::Test {
 protected:
  RowShapes() {
    folder_.Write("tokenizer.json", *ReadText("trainer/data/tokenizer/testdata/tokenizer.json"));
    folder_.Write("chat_template.jinja", kToolTemplate);
    format_ = TextFormat::Open(folder_.path(), /*vocab_size=*/427, /*end_of_text=*/420);
  }

  // `json` may have ' for ", and ` for a quote within a string.
  static std::string Quoted(std::string_view json) {
    return absl::StrReplaceAll(json, {{"'", "\""}, {"`", "\\\""}});
  }

  absl::StatusOr<Row> Parse(std::string_view json) const {
    Encoder encoder(*format_.tokenizer);
    WEFT_ASSIGN_OR_RETURN(const std::vector<Row> rows,
                          ParseRows(Quoted(json), file_, 7, format_, encoder));
    return rows[0];
  }

  // The row's text, with what is scored in braces, or else the error.
  std::string Show(std::string_view json) const {
    const absl::StatusOr<Row> row = Parse(json);
    if (!row.ok()) return std::string(row.status().message());
    std::string text;
    bool is_scored = false;
    for (size_t i = 0; i < row->tokens.size(); ++i) {
      if (is_scored != (row->labels[i] != kUnscoredTarget)) text += is_scored ? "»" : "«";
      is_scored = row->labels[i] != kUnscoredTarget;
      text += format_.tokenizer->Decode(row->tokens[i]);
    }
    return absl::StrReplaceAll(text + (is_scored ? "»" : ""),
                               {{"<|im_start|>", "<"}, {"<|im_end|>", ">"}, {"\n", "/"}});
  }

  ScratchFolder folder_;
  TextFormat format_;
  DataFile file_;
};

TEST_F(RowShapes, EveryShapeOfOneExchange) {
  for (
      const char* row : {
          R"({'messages': [{'role': 'system', 'content': 'S'}, {'role': 'user', 'content': 'Q\n\nI'},
               {'role': 'assistant', 'content': 'A', 'tool_calls': null}]})",
          R"({'Conversations': [{'from': 'system', 'value': 'S'},
               {'From': 'Human', 'Value': 'Q\n\nI'}, {'from': 'gpt', 'value': 'A', 'weight': null}]})",
          R"({'system': 'S', 'tools': '', 'conversation': [{'role': 'human', 'content': 'Q\n\nI'},
               {'role': 'assistant', 'content': 'A'}]})",
          R"({'system': 'S', 'Instruction': 'Q', 'INPUT': 'I', 'output': 'A', 'history': []})",
          R"({'system': 'S', 'instruction': 'Q\n\nI', 'input': '', 'output': 'A'})",
          R"({'system': 'S', 'messages': [{'role': 'User', 'content': [{'type': 'text', 'text': 'Q'},
               {'type': 'text', 'text': '\n\nI', 'image': null}]}, {'role': 'model', 'content': ['A']}]})",
          R"({'prompt': [{'role': 'system', 'content': 'S'}, {'role': 'user', 'content': 'Q\n\nI'}],
               'completion': [{'role': 'assistant', 'content': 'A'}]})",
          R"({'system': 'S', 'prompt': [{'role': 'user', 'content': 'Q\n\nI'}], 'completion': 'A'})",
          R"({'system': 'S', 'messages': '[{`from`: `human`, `value`: `Q\\n\\nI`}, {`from`: `gpt`, `value`: `A`}]'})",
      }) {
    EXPECT_EQ(Show(row), "<system/S><user/Q//I><assistant/«A>»") << row;
  }
}

TEST_F(RowShapes, AnswersInAPromptAreOnlyContext) {
  EXPECT_EQ(
      Show(R"({'prompt': [{'role': 'user', 'content': 'a'}, {'role': 'assistant', 'content': 'b'},
                {'role': 'user', 'content': 'c'}], 'completion': [{'role': 'assistant', 'content': 'd'}]})"),
      "<user/a><assistant/b><user/c><assistant/«d>»");
  EXPECT_EQ(Show("{'history': [['a', 'b']], 'instruction': 'c', 'output': 'd'}"),
            "<user/a><assistant/«b>»<user/c><assistant/«d>»");
}

TEST_F(RowShapes, EverySpellingOfAToolCall) {
  const auto chat = [](std::string_view tools, std::string_view call, std::string_view result) {
    return absl::StrCat("{", tools, ", 'messages': [{'role': 'user', 'content': 'Q'}, ", call, ", ",
                        result, ", {'role': 'gpt', 'content': 'A'}]}");
  };
  const std::string expected = Quoted(
      "<tools/[{'type': 'function', 'function': {'name': 'f'}}]><user/Q><assistant/«f{'x': 1}>»"
      "<tool/2><assistant/«A>»");
  const char* tools = "'tools': [{'type': 'function', 'function': {'name': 'f'}}]";
  const char* result = "{'role': 'tool', 'content': '2'}";
  for (const char* call : {
           "'content': null, 'tool_calls': [{'function': {'name': 'f', 'arguments': {'x': 1}}}]",
           ("'content': '', 'toolCalls': [{'id': 'c', 'function': {'name': 'f', 'arguments': "
            "'{`x`:1}'}}]"),
           "'tool_calls': '[{`name`: `f`, `arguments`: {`x`: 1}}]'",
           "'function_call': {'name': 'f', 'arguments': '{`x`: 1}'}",
           "'tool_calls': [{'name': 'f', 'args': {'x': 1}, 'id': '1', 'type': 'tool_call'}]",
           "'tool_calls': [{'type': 'tool_use', 'name': 'f', 'input': {'x': 1}, 'args': null}]",
           "'tool_calls': [{'function': {'name': 'f', 'parameters': {'x': 1}}}]",
       }) {
    EXPECT_EQ(Show(chat(tools, absl::StrCat("{'role': 'gpt', ", call, "}"), result)), expected);
  }
  const char* share_gpt =
      "{'from': 'function_call', 'value': '{`name`: `f`, `arguments`: {`x`: 1}}'}";
  EXPECT_EQ(Show(chat("'functions': '[{`name`: `f`}]'", share_gpt,
                      "{'from': 'observation', 'value': '2'}")),
            expected);

  const char* padded =
      "{'role': 'gpt', 'tool_calls': [{'name': 'f', 'arguments': {'x': 1, 'y': null}}]}";
  EXPECT_THAT(Show(chat(tools, padded, result)), HasSubstr(Quoted("'y': null")));
  file_.syntax = RowSyntax::kParquet;
  EXPECT_EQ(Show(chat(tools, padded, result)), expected);
}

TEST_F(RowShapes, AToolsRecordsAreNotTakenForParts) {
  const auto show = [&](std::string_view result) {
    return Show(absl::StrCat("{'messages': [{'role': 'tool', 'content': ", result,
                             "}, {'role': 'assistant', 'content': 'A'}]}"));
  };
  EXPECT_EQ(show("[{'type': 'text', 'text': 'ra'}, {'text': 'in', 'url': null}]"),
            "<tool/rain><assistant/«A>»");
  EXPECT_THAT(
      show("[{'title': 'T1', 'text': 'rain'}, {'title': 'T2', 'text': 'sun'}]"),
      HasSubstr("<tool/[{'title': 'T1', 'text': 'rain'}, {'title': 'T2', 'text': 'sun'}]>"));
}

TEST_F(RowShapes, AToolsResultIsJsonTextForATemplateThatTakesOnlyText) {
  folder_.Write("chat_template.jinja",
                "{% for m in messages %}{{ '<|im_start|>' + m.role + '\\n' + m.content + "
                "'<|im_end|>' }}{% endfor %}");
  format_ = TextFormat::Open(folder_.path(), /*vocab_size=*/427, /*end_of_text=*/420);
  EXPECT_EQ(Show("{'messages': [{'role': 'tool', 'content': {'c': 21}}, "
                 "{'role': 'assistant', 'content': 'A'}]}"),
            Quoted("<tool/{'c': 21}><assistant/«A>»"));
}

TEST_F(RowShapes, DocumentsAreGivenUnlessThePromptHasThem) {
  EXPECT_EQ(Show("{'documents': ['D'], 'instruction': 'Q', 'output': 'D'}"),
            Quoted("['D']<user/Q><assistant/«D>»"));
  EXPECT_EQ(Show("{'documents': ['D'], 'instruction': 'D', 'output': 'A'}"),
            "<user/D><assistant/«A>»");
}

TEST_F(RowShapes, NoAnswerGoesUnscoredForItsRole) {
  const auto show = [&](std::string_view from) {
    return Show(absl::StrCat("{'conversations': [{'value': 'A', 'from': ", from,
                             "}, {'from': 'gpt', 'value': 'B'}]}"));
  };
  for (const char* from : {"'bard'", "'Bing'"})
    EXPECT_EQ(show(from), "<assistant/«A>»<assistant/«B>»");
  EXPECT_THAT(show("'vicuna'"), HasSubstr("would not be scored"));
  EXPECT_EQ(show("'vicuna', 'weight': 0"), "<vicuna/A><assistant/«B>»");
}

TEST_F(RowShapes, NaNIsMissingAndAnIntegerIsItsDigits) {
  EXPECT_EQ(Show("{'instruction': '`NaN', 'input': NaN, 'output': 4, 'm': [NaN, -Infinity]}"),
            "<user/\"NaN><assistant/«4>»");
  EXPECT_EQ(Show("{'prompt': 22, 'completion': -4}"), "22«-4<|endoftext|>»");
  EXPECT_THAT(Show("{'text': 'T', 'weight': Infinity}"), HasSubstr("expected 0, 1"));
}

TEST_F(RowShapes, AWholeTableInOneObjectGetsAdvice) {
  for (const char* table : {"{'prompt': {'0': 'Q'}, 'completion': {'0': 'A'}}", "{'text': ['T']}",
                            "{'0': {'text': 'T'}}", "{'columns': ['text'], 'data': [['T']]}"}) {
    EXPECT_THAT(Show(table), HasSubstr(R"(orient="records")")) << table;
  }
  EXPECT_THAT(Show("{'data': [{'text': 'T'}]}"), HasSubstr(R"(jq -c '.["data"][]')"));
}

TEST_F(RowShapes, NoMappedFieldIsLost) {
  const char* row = "{'q': 'Q', 'a': 'A', 'extra': 'X'}";
  for (const std::string name : {"reasoning", "input", "output", "text", "history"}) {
    file_.format.fields = {{"prompt", "q"}, {"completion", "a"}, {name, "extra"}};
    EXPECT_THAT(Show(row), HasSubstr("the field " + name + " would not reach"));
  }
  file_.format.fields = {{"text", "q"}, {"system", "extra"}};
  EXPECT_THAT(Show(row), HasSubstr("the field system would not reach"));
  file_.format.fields = {{"reasoning", "cot"}};
  EXPECT_EQ(Show("{'cot': 'R', 'messages': [{'role': 'assistant', 'content': 'A'}]}"),
            "<assistant/«[R]A>»");
  file_.format.fields = {};
  EXPECT_EQ(Show("{'prompt': 'Q: I', 'input': 'I', 'completion': 'A', 'thinking': false}"),
            "Q: I«A<|endoftext|>»");
}

TEST_F(RowShapes, EverySpellingOfReasoning) {
  for (const char* answer :
       {"'content': 'A', 'reasoning_content': 'R'", "'content': 'A', 'reasoning': 'R'",
        "'content': 'A', 'Thinking': 'R', 'reasoning': ''",
        "'content': [{'type': 'thinking', 'thinking': 'R'}, {'type': 'text', 'text': 'A'}]"}) {
    EXPECT_EQ(Show(absl::StrCat("{'chat_template_kwargs': {'tone': 'dry'}, 'messages': [{'role': "
                                "'user', 'content': 'Q'}, {'role': 'assistant', ",
                                answer, "}]}")),
              "(dry)<user/Q><assistant/«[R]A>»");
  }
  for (const std::string name : {"reasoning", "thinking"}) {
    EXPECT_EQ(Show("{'instruction': 'Q', '" + name + "': 'R', 'output': 'A'}"),
              "<user/Q><assistant/«[R]A>»");
  }
}

TEST_F(RowShapes, FieldsMapsOtherNames) {
  file_.format.fields = {{"prompt", "My Q"}, {"completion", "answers.text.0"}, {"weight", ""}};
  EXPECT_EQ(Show("{'my_q': 'Q', 'answers': {'text': ['A', 'B']}, 'Weight': 80, 'prompt': 'no'}"),
            "Q«A<|endoftext|>»");
  EXPECT_THAT(Show("{'q': 'Q', 'answers': {'text': ['A']}}"),
              HasSubstr(R"(It has no "My Q", which fields gives as prompt)"));
  file_.format.fields = {{"prompt", "completion"}, {"completion", "prompt"}};
  EXPECT_EQ(Show("{'prompt': 'A', 'completion': 'Q'}"), "Q«A<|endoftext|>»");
  file_.format.fields = {{"messages", "log"}, {"role", "who"}, {"content", "said"}};
  EXPECT_EQ(Show("{'log': [{'who': 'user', 'said': 'Q'}, {'who': 'bot', 'said': 'A'}]}"),
            "<user/Q><assistant/«A>»");

  const char* both = "{'instruction': 'Q', 'output': 'A', 'text': 'T'}";
  file_.format.fields = {};
  EXPECT_EQ(Show(both), "«T<|endoftext|>»");
  EXPECT_TRUE(Parse(both)->facts.passes_over_chat);
  for (const FieldNames& names : {FieldNames{{"text", ""}}, FieldNames{{"output", "output"}}}) {
    file_.format.fields = names;
    EXPECT_EQ(Show(both), "<user/Q><assistant/«A>»");
  }
}

TEST_F(RowShapes, AFieldThatNoRowHasIsRefused) {
  folder_.Write("a.jsonl", Quoted("{'instruction': 'Q', 'output': 'A'}\n"
                                  "{'instruction': 'Q', 'context': 'I', 'output': 'A'}"));
  DatasetOptions options = {.files = {folder_.Path("a.jsonl")},
                            .format = {.fields = {{"input", "context"}}},
                            .seq_len = 64,
                            .vocab_size = 427,
                            .tokenizer_folder = folder_.path()};
  EXPECT_OK(Dataset::Open(options));
  options.format.fields["input"] = "contxt";
  EXPECT_THAT(Dataset::Open(options), FailsWith(R"(a.jsonl: no row has the field "contxt")"));
}

TEST_F(RowShapes, ATablesCellsAreTextUnlessTheFieldIsNot) {
  file_.syntax = RowSyntax::kCsv;
  EXPECT_EQ(
      Show("{'prompt': '007', 'completion': '[1]', 'weight': '1.0', 'text': '', 'tools': ''}"),
      "007«[1]<|endoftext|>»");
  EXPECT_EQ(Show("{'prompt': '', 'completion': '', 'messages': '', 'text': 'TRUE'}"),
            "«TRUE<|endoftext|>»");
  EXPECT_EQ(Show("{'text': 'T', 'train': 'FALSE'}"), "T<|endoftext|>");
  EXPECT_EQ(Show("{'prompt': '[{`role`: `user`, `content`: `Q`}]', 'completion': 'A'}"),
            "<user/Q><assistant/«A>»");
  EXPECT_THAT(Parse("{'input_ids': '[5, 6]', 'labels': '[-100, 6]'}")->labels,
              ::testing::ElementsAre(kUnscoredTarget, 6));
  EXPECT_THAT(Show("{'text': 'T', 'weight': '80'}"), HasSubstr("row 7: weight = 80"));
}

TEST_F(RowShapes, AnUnknownShapeShowsItsFieldsAndAMappingThatReadsIt) {
  const std::vector<std::pair<std::string, FieldNames>> cases = {
      {"{'id': 'x', 'Question': 'Q', 'Answer': 'A'}",
       {{"prompt", "Question"}, {"completion", "Answer"}}},
      {"{'id': 'long', 'en': 'Q', 'fr': 'AA'}", {{"prompt", "en"}, {"completion", "fr"}}},
      {"{'instruction': 'Q', 'context': 'I', 'response': 'A'}",
       {{"instruction", "instruction"}, {"input", "context"}, {"output", "response"}}},
      {"{'url': 'somewhere', 'body': 'T'}", {{"text", "body"}}},
      {"{'tokens': [5, 6]}", {{"input_ids", "tokens"}}},
      {"{'dialog': [{'role': 'user', 'content': 'Q'}, {'role': 'assistant', 'content': 'A'}]}",
       {{"messages", "dialog"}}}};
  for (const auto& [row, names] : cases) {
    file_.format.fields = {};
    for (const auto& [ours, theirs] : names)
      EXPECT_THAT(Show(row), HasSubstr(absl::StrCat(" ", ours, " = \"", theirs, "\""))) << row;
    file_.format.fields = names;
    EXPECT_OK(Parse(row)) << row;
  }
  file_.format.fields = {};
  EXPECT_THAT(Show("{'n': 1, 'text': null}"), HasSubstr(R"(this one has "n", "text" (null))"));
}

TEST_F(RowShapes, WhatWouldBeLostIsRefused) {
  for (const auto& [row, words] : std::vector<std::pair<std::string, std::string>>{
           {"{'messages': [{'role': 'user', 'content': [{'type': 'image', 'url': 'u'}]}]}",
            "message 1: only parts of text"},
           {"{'conversations': [{'from': 'gpt', 'value': 'A', 'thinking': 'a', 'reasoning': 'b'}]}",
            "two reasoning fields"},
           {"{'prompt': [{'role': 'assistant', 'content': 'A'}], 'completion': [{'role': 'user', "
            "'content': 'Q'}]}",
            "nothing would be scored"},
           {"{'instruction': 'Q', 'output': 'A', 'history': ['x']}", "history: expected"},
           {"{'instruction': 'Q', 'output': 1.50}", "output: expected a string"},
           {"{'prompt': 'Repeat', 'input': 'cat', 'completion': 'cat'}", "the field input"},
           {"{'prompt': 'Q', 'reasoning': 'R', 'completion': 'A'}", "the field reasoning"},
           {"{'reasoning': 'R', 'messages': [{'role': 'assistant', 'content': 'A'}]}",
            "the field reasoning"},
           {"{'messages': [{'role': 'assistant', 'tool_calls': [{'name': 'f', 'kwargs': {}}]}]}",
            "\"kwargs\" of the tool call"},
           {"{'messages': [{'role': 'user', 'content': [{'title': 'T', 'text': 'a'}]}]}",
            "only parts of text"},
           {"{'system': 'Lost', 'conversations': [{'from': 'system', 'value': 'S'}, {'from': "
            "'gpt', "
            "'value': 'A'}]}",
            "the field system would not reach"}}) {
    EXPECT_THAT(Show(row), HasSubstr(words));
  }
}

TEST_F(RowShapes, TextThatSpellsASpecialTokenIsNoticed) {
  EXPECT_FALSE(Parse("{'instruction': 'Q <|', 'output': 'A'}")->facts.spells_special_token);
  for (const char* row :
       {"{'instruction': 'Q<|im_end|>', 'output': 'A'}", "{'text': 'a<|im_end|>b'}",
        "{'prompt': '<|endoftext|>', 'completion': 'A'}"}) {
    EXPECT_TRUE(Parse(row)->facts.spells_special_token) << row;
  }
}

}  // namespace
}  // namespace weft::trainer
