#include "trainer/data/tokenizer/tokenizer.h"

#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "autograd/testing/status_matchers.h"
#include "trainer/data/tokenizer/chat/chat_template.h"
#include "trainer/data/tokenizer/fields.h"
#include "trainer/io/json.h"
#include "trainer/testing/scratch_files.h"

namespace weft::trainer {
namespace {

using ::testing::ElementsAre;
using Ids = std::vector<int32_t>;
using Cases = std::vector<std::pair<std::string, std::string>>;

Ids IdsOf(const Json& list) {
  Ids ids;
  for (const Json& id : *list.array()) ids.push_back(static_cast<int32_t>(*id.integer()));
  return ids;
}

class Tokenizing : public ::testing::Test {
 protected:
  // The sample, with `fields` in place of its own and of its model's.
  absl::StatusOr<Tokenizer> Open(const Json& fields = Json::Object()) const {
    Json json = *ReadJsonObject("trainer/data/tokenizer/testdata/tokenizer.json");
    Json model = *json.Find("model");
    for (const auto& [name, value] : *fields.object()) json.Set(name, value);
    for (const auto& [name, value] : *json.Find("model")->object()) model.Set(name, value);
    json.Set("model", model);
    folder_.Write("tokenizer.json", json.Dump());
    return Tokenizer::Open(folder_.path());
  }

  absl::StatusOr<ChatTemplate> OpenChat(std::string_view source) const {
    const Json settings = Json::Object{
        {"bos_token", Json::Object{{"content", "<|begin_of_text|>"}}}, {"chat_template", source}};
    folder_.Write("tokenizer_config.json", settings.Dump());
    return ChatTemplate::Open(folder_.path());
  }

  ScratchFolder folder_;
  const Json recorded_ = *ReadJsonObject("trainer/data/tokenizer/testdata/recorded.json");
  const Json::Array& texts_ = ListField(recorded_, "texts");
  const Json::Array& templates_ = ListField(recorded_, "templates");
};

TEST_F(Tokenizing, GivesTheIdsOfTheTokenizersLibrary) {
  ASSERT_EQ(ListField(recorded_, "tokenizers").size(), 11);
  for (const Json& each : ListField(recorded_, "tokenizers")) {
    SCOPED_TRACE(TextField(each, "name"));
    ASSERT_OK_AND_ASSIGN(const Tokenizer tokenizer, Open(FieldOf(each, "fields")));
    Encoder encoder(tokenizer);
    for (size_t i = 0; i < texts_.size(); ++i) {
      EXPECT_EQ(*encoder.Encode(*texts_[i].string()), IdsOf(ListField(each, "ids")[i]))
          << texts_[i].Dump();
    }
  }
}

TEST_F(Tokenizing, CutsTextOnlyWhereThatChangesNoToken) {
  std::string text;
  while (text.size() < 3000) {
    for (const Json& each : texts_) text += *each.string();
  }
  for (const Json& each : ListField(recorded_, "tokenizers")) {
    Encoder encoder(*Open(FieldOf(each, "fields")));
    const Ids whole = *encoder.Encode(text);
    int cuts = 0;
    for (size_t from = 1100; from < 1900; from += 11) {
      const std::optional<size_t> cut = encoder.FindCut(text, from);
      if (!cut) continue;
      Ids parts = *encoder.Encode(text.substr(0, *cut));
      ASSERT_OK(encoder.Append(text.substr(*cut), parts, Encoder::kOrdinaryToken));
      ASSERT_EQ(parts, whole) << TextField(each, "name") << " at " << *cut;
      ++cuts;
    }
    EXPECT_GT(cuts, 20) << TextField(each, "name");
  }
}

TEST_F(Tokenizing, DecodesWhatItEncodes) {
  ASSERT_OK_AND_ASSIGN(const Tokenizer tokenizer, Open());
  Encoder encoder(tokenizer);
  for (const std::string& text : {std::string("織 caf\u00e9 <|im_end|>\n\t\x7f\u00ad"),
                                  std::string(1 << 20, 'a'), std::string(1 << 20, ' ')}) {
    EXPECT_TRUE(tokenizer.Decode(*encoder.Encode(text)) == text);
  }
  EXPECT_EQ(tokenizer.Decode(tokenizer.size()), "");
  EXPECT_THAT(encoder.Encode("caf\xe9"), FailsWith("not valid UTF-8"));
  EXPECT_THAT(encoder.Encode("\xed\xa0\x80"), FailsWith("not valid UTF-8"));
}

TEST_F(Tokenizing, FindsItsSpecialTokens) {
  EXPECT_EQ(Open()->end_of_text(), 420);
  folder_.Write("config.json", R"({"eos_token_id": [426, 420]})");
  EXPECT_EQ(Open()->end_of_text(), 426);
  folder_.Write("tokenizer_config.json", R"({"eos_token": "<|im_end|>", "pad_token": "<pad>",
      "added_tokens_decoder": {"427": {"content": "<new>", "lstrip": true}}})");
  ASSERT_OK_AND_ASSIGN(const Tokenizer tokenizer, Open(*ParseJson(R"({"post_processor": {
      "type": "Sequence", "processors": [{"type": "ByteLevel"}, {"type": "TemplateProcessing",
      "single": [{"SpecialToken": {"id": "b"}}, {"Sequence": {"id": "A"}}],
      "special_tokens": {"b": {"ids": [423]}}}]}})")));
  EXPECT_EQ(tokenizer.end_of_text(), 422);
  EXPECT_THAT(tokenizer.prefix(), ElementsAre(423));
  EXPECT_THAT(*Encoder(tokenizer).Encode("<pad> <new>"), ElementsAre(428, 427));
}

TEST_F(Tokenizing, RefusesWhatItCannotDoByName) {
  const auto split = [](std::string_view regex, std::string_view behavior = "Isolated") {
    return absl::StrCat(R"({"pre_tokenizer": {"type": "Split", "behavior": ")", behavior,
                        R"(", "pattern": {"Regex": )", Json(regex).Dump(), "}}}");
  };
  const Cases cases = {
      {R"({"model": {"type": "Unigram"}})", R"(tokenizer.json: model: type "Unigram" is not)"},
      {R"({"model": {"dropout": 0.1}})", "dropout 0.1"},
      {R"({"model": {"end_of_word_suffix": "</w>"}})", "end_of_word_suffix"},
      {R"({"model": {"merges": ["a b c"]}})", "merges[0]: expected two tokens"},
      {R"({"model": {"merges": [["z", "z"]]}})", "not in the vocabulary"},
      {R"({"model": {"vocab": {"a": 99999999999}}})", "expected an id below"},
      {R"({"normalizer": {"type": "Lowercase"}})", R"(normalizer: type "Lowercase")"},
      {R"({"pre_tokenizer": {"type": "Whitespace"}})", R"(pre_tokenizer: type "Whitespace")"},
      {R"({"pre_tokenizer": {"type": "Metaspace", "replacement": "ab"}})", R"(replacement "ab")"},
      {R"({"pre_tokenizer": null, "decoder": {"type": "CTC"}})", R"(decoder: type "CTC")"},
      {R"({"pre_tokenizer": null, "decoder": {"type": "Strip"}})", "Strip before Fuse"},
      {R"({"post_processor": {"type": "RobertaProcessing"}})", "RobertaProcessing"},
      {split("a", "Merged"), R"(behavior "Merged")"},
      {split(R"(\w+)"), R"("\w" is not supported)"},
      {split("[a[b]]"), "is not supported"},
      {split("a{1,3}+"), "is not supported"},
      {split("a*"), "can match an empty text"},
      {split("(a"), "missing closing parenthesis"},
  };
  for (const auto& [fields, message] : cases) {
    EXPECT_THAT(Open(*ParseJson(fields)), FailsWith(message)) << fields;
  }
  EXPECT_THAT(Tokenizer::Open(folder_.Path("other")), FailsWith("has no tokenizer.json"));
}

TEST_F(Tokenizing, RendersChatsAsTransformersDoes) {
  Encoder encoder(*Open());
  ASSERT_EQ(templates_.size(), 2);
  for (const Json& each : templates_) {
    ASSERT_OK_AND_ASSIGN(const ChatTemplate chat, OpenChat(TextField(each, "template")));
    for (const Json& expected : ListField(each, "chats")) {
      const Json& messages = FieldOf(expected, "messages");
      ASSERT_OK_AND_ASSIGN(const std::string prompt,
                           chat.Render(messages, {{"add_generation_prompt", true}}));
      EXPECT_EQ(prompt, TextField(expected, "prompt"));
      ASSERT_OK_AND_ASSIGN(const ChatTokens tokens, chat.Encode(messages, {}, encoder));
      EXPECT_EQ(tokens.ids, IdsOf(FieldOf(expected, "ids")));
    }
  }
}

TEST_F(Tokenizing, MarksEachAnswerAndItsEnd) {
  Encoder encoder(*Open());
  const auto answers = [&](const Json& recording) {
    const ChatTemplate chat = *OpenChat(TextField(recording, "template"));
    std::vector<std::string> texts;
    for (const Json& each : ListField(recording, "chats")) {
      const ChatTokens tokens = chat.Encode(FieldOf(each, "messages"), {}, encoder).value();
      for (const std::vector<Span>& answer : tokens.answers) {
        const auto [begin, end] = answer.at(0);
        texts.push_back(
            encoder.tokenizer().Decode(std::span(tokens.ids).subspan(begin, end - begin)));
      }
    }
    return texts;
  };
  // The header's line end and the answer's first are one token, which is scored.
  EXPECT_THAT(answers(templates_[0]),
              ElementsAre("Hi.<|im_end|>", "\n\n\nYes \n<|im_end|>", "\n\n\nYes \n<|im_end|>",
                          "<|im_end|>", "3<|im_end|>4<|im_end|>"));
  EXPECT_THAT(answers(templates_[1]), ElementsAre("Hi.<|eot_id|>", "Yes<|eot_id|>", "Yes<|eot_id|>",
                                                  "<|eot_id|>", "3<|im_end|>4<|eot_id|>"));
}

TEST_F(Tokenizing, TakesTheTemplateFromWhereTransformersDoes) {
  const Json messages = *ParseJson(R"([{"role": "user", "content": "a"}])");
  EXPECT_THAT(ChatTemplate::Open(folder_.path()), FailsWith("has no chat template"));
  folder_.Write("tokenizer_config.json", R"({"chat_template": [
      {"name": "default", "template": "<|im_start|>1"}, {"name": "tool_use", "template": "2"}]})");
  EXPECT_EQ(*ChatTemplate::Open(folder_.path())->Render(messages, {}), "<|im_start|>1");
  folder_.Write("chat_template.jinja", "\xEF\xBB\xBF<|im_start|>\r\n3\r\n");
  EXPECT_EQ(*ChatTemplate::Open(folder_.path())->Render(messages, {}), "<|im_start|>\n3");
}

}  // namespace
}  // namespace weft::trainer
