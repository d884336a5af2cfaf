// Vocabularies of characters, against testdata/record_sentencepiece.py.
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "autograd/testing/status_matchers.h"
#include "trainer/data/tokenizer/tokenizer.h"
#include "trainer/io/json.h"
#include "trainer/testing/scratch_files.h"

namespace weft::trainer {
namespace {

class SentencePiece : public ::testing::Test {
 protected:
  absl::StatusOr<Tokenizer> Open(const Json& fields) const {
    Json json = FieldOf(recorded_, "base");
    Json model = FieldOf(json, "model");
    for (const auto& [name, value] : *fields.object()) json.Set(name, value);
    for (const auto& [name, value] : *json.Find("model")->object()) model.Set(name, value);
    json.Set("model", model);
    folder_.Write("tokenizer.json", json.Dump());
    return Tokenizer::Open(folder_.path());
  }

  Encoder Named(std::string_view name) const {
    const auto is_it = [&](const Json& each) { return TextField(each, "name") == name; };
    return Encoder(Open(FieldOf(*std::ranges::find_if(tokenizers_, is_it), "fields")).value());
  }

  ScratchFolder folder_;
  const Json recorded_ = *ReadJsonObject("trainer/data/tokenizer/testdata/sentencepiece.json");
  const Json::Array& texts_ = ListField(recorded_, "texts");
  const Json::Array& tokenizers_ = ListField(recorded_, "tokenizers");
};

TEST_F(SentencePiece, EncodesAndDecodesAsTheTokenizersLibraryDoes) {
  ASSERT_EQ(tokenizers_.size(), 25);
  for (const Json& each : tokenizers_) {
    SCOPED_TRACE(TextField(each, "name"));
    ASSERT_OK_AND_ASSIGN(const Tokenizer tokenizer, Open(FieldOf(each, "fields")));
    Encoder encoder(tokenizer);
    for (size_t i = 0; i < texts_.size(); ++i) {
      ASSERT_OK_AND_ASSIGN(const std::vector<int32_t> ids, encoder.Encode(*texts_[i].string()));
      EXPECT_EQ(Json(Json::Array(ids.begin(), ids.end())).Dump(), ListField(each, "ids")[i].Dump())
          << texts_[i].Dump();
      if (i >= ListField(each, "decoded").size() || ids.empty()) continue;
      EXPECT_EQ(
          absl::StrCat(tokenizer.DecodeFirst(ids[0]), tokenizer.Decode(std::span(ids).subspan(1))),
          *ListField(each, "decoded")[i].string());
    }
  }
}

TEST_F(SentencePiece, APartAfterACutGainsNoSpace) {
  std::string text;
  while (text.size() < 3000) {
    for (const Json& each : texts_) text += *each.string();
  }
  for (const Json& each : tokenizers_) {
    Encoder encoder(*Open(FieldOf(each, "fields")));
    const std::vector<int32_t> whole = *encoder.Encode(text);
    int cuts = 0;
    for (size_t from = 1100; from < 1900; from += 23) {
      const std::optional<size_t> cut = encoder.FindCut(text, from);
      if (!cut) continue;
      std::vector<int32_t> parts = *encoder.Encode(text.substr(0, *cut));
      ASSERT_OK(encoder.Append(text.substr(*cut), parts, Encoder::kOrdinaryToken));
      ASSERT_EQ(parts, whole) << TextField(each, "name") << " at " << *cut;
      ++cuts;
    }
    EXPECT_GT(cuts, 10) << TextField(each, "name");
  }
}

TEST_F(SentencePiece, ACompletionHasTheSpacesOfTheJoinedText) {
  for (const char* name : {"llama2", "llama2, normalized", "phi3", "mistral", "always, whole"}) {
    Encoder encoder = Named(name);
    for (const std::string prompt : {"Say:", "Say: </s>", "Say:<|end|>"}) {
      for (const std::string completion : {"the", " the", "\nthe</s>the"}) {
        std::vector<int32_t> ids = *encoder.Encode(prompt);
        ASSERT_OK(encoder.Append(completion, ids, ids.back()));
        EXPECT_EQ(encoder.tokenizer().Decode(ids),
                  encoder.tokenizer().Decode(*encoder.Encode(prompt + completion)))
            << name;
      }
    }
  }
}

TEST_F(SentencePiece, TakesATextOfMegabytesAsOneWord) {
  Encoder encoder = Named("llama2");
  std::string prose;
  while (prose.size() < 1 << 20) prose += *texts_[1].string();
  for (const std::string& text : {prose, std::string(1 << 19, 'a'), std::string(1 << 19, ' ')})
    EXPECT_TRUE(encoder.tokenizer().Decode(*encoder.Encode(text)) == " " + text);
}

TEST_F(SentencePiece, RefusesReplacementsThatFeedEachOther) {
  const Json::Array steps(
      60, *ParseJson(R"({"type": "Replace", "pattern": {"String": "a"}, "content": "aa"})"));
  const Json normalizer = Json::Object{{"type", "Sequence"}, {"normalizers", steps}};
  EXPECT_THAT(Encoder(*Open(Json::Object{{"normalizer", normalizer}})).Encode("a"),
              FailsWith("times as long"));
}

}  // namespace
}  // namespace weft::trainer
