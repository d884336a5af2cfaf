// A run trains on what its user meant, or says why it cannot.
#include <cstdint>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "trainer/testing/tiny_run.h"

namespace weft::trainer {
namespace {

using std::string_view_literals::operator""sv;
using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;

// The model has the sample tokenizer, with <|endoftext|> as 420 and <|im_end|> as 422.
class MeantData : public TinyRun {
 protected:
  MeantData() {
    for (const std::string name : {"tokenizer.json", "chat_template.jinja"})
      folder_.Write("model/" + name, ContentsOf("trainer/data/tokenizer/testdata/" + name));
    folder_.Write("model/config.json", R"({"model_type": "llama", "vocab_size": 432,
        "hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1,
        "num_attention_heads": 2, "eos_token_id": 420})");
    folder_.Write("run.toml", R"(model.path = 'model'
        data = {train = 'rows.jsonl', shuffle = false}
        train = {steps = 2, batch = 2, seq_len = 128, threads = 1, device = 'cpu'}
        output.dir = 'out')");
  }

  std::string On(std::string_view name) const { return "--data.train=" + Path(name); }

  Outcome Show(std::string_view name, std::string_view contents, const Words& flags = {}) const {
    folder_.Write(name, contents);
    return RunWeft(Command("data", Words{On(name)} + flags));
  }
  Outcome ShowRows(std::string_view rows, const Words& flags = {}) const {
    return Show("rows.jsonl", rows, flags);
  }

  // A field of each of the first rows.
  std::string Rows(const Outcome& outcome, std::string_view field) const {
    const absl::StatusOr<Json> json = ParseJson(outcome.out);
    if (!json.ok()) return outcome.err;
    Words rows;
    for (const Json& row : *json->Find("train")->Find("first_rows")->array())
      rows.push_back(row.Find(field)->Dump());
    return absl::StrJoin(rows, " ");
  }
  std::string Labels(std::string_view rows) const {
    return Rows(ShowRows(rows, {"--json"}), "labels");
  }
  std::string Ids(std::string_view rows) const {
    return Rows(ShowRows(rows, {"--json"}), "input_ids");
  }

  static std::string Chat(std::string_view first_answer,
                          std::string_view other = R"("role": "user")") {
    return absl::StrCat(R"({"messages": [{"content": "Two threes?", )", other,
                        R"(}, {"role": "assistant", )", first_answer,
                        R"(}, {"role": "user", "content": "Sure?"},)",
                        R"( {"role": "assistant", "content": "Yes."}]})");
  }

  // A ChatML template that prints `body` for each message that meets `condition`.
  void UseTemplate(std::string_view condition, std::string_view body) const {
    folder_.Write("model/chat_template.jinja",
                  absl::StrCat("{% for m in messages %}{% if ", condition,
                               " %}{{ '<|im_start|>' + m.role + '\\n' }}", body,
                               "<|im_end|>{% endif %}{% endfor %}"));
  }

  void SetInTokenizer(std::string_view key, std::string_view value) const {
    Json json = *ReadJsonObject(Path("model/tokenizer.json"));
    json.Set(key, *ParseJson(value));
    folder_.Write("model/tokenizer.json", json.Dump());
  }
};

auto Prints(const std::string& words) { return Exits(0, HasSubstr(words)); }

TEST_F(MeantData, ATurnMarkedAsNotToBeLearnedIsOnlyContext) {
  for (const char* mark : {R"("weight": 0)", R"("train": false)", R"("Weight": 0.0)",
                           R"("loss": false)", R"("masked": true)", R"("sampleWeight": 0)"}) {
    EXPECT_THAT(ShowRows(Chat(absl::StrCat(R"("content": "Five.", )", mark))),
                Exits(0, AllOf(HasSubstr("\n  Five.<|im_end|>"), HasSubstr("«Yes.<|im_end|>»"))))
        << mark;
  }
  EXPECT_THAT(ShowRows(Chat(R"("content": "Five.", "weight": 1, "train": null)")),
              Prints("«Five."));
  EXPECT_THAT(ShowRows(Chat(R"("content": "Five.", "weight": 0.5)")),
              IsRefused("line 1: messages: message 2: weight = 0.5"));
  EXPECT_THAT(ShowRows(Chat(R"("content": "a")", R"("role": "user", "weight": 1)")),
              IsRefused("only the assistant's turns"));
  EXPECT_EQ(Labels("{\"input_ids\": [5, 6], \"weight\": 0}\n{\"input_ids\": [7, 8]}"),
            "[-100, -100] [-100, 8]");
}

TEST_F(MeantData, EveryMaskApplies) {
  for (const char* name : {"completion_mask", "assistant_masks", "loss_mask", "lossMask"}) {
    EXPECT_EQ(Labels(absl::StrCat(R"({"input_ids": [5,6,7,8], ")", name, R"(": [0,0,1,1]})")),
              "[-100, -100, 7, 8]");
  }
  EXPECT_EQ(Labels(R"({"input_ids": [4,5,6,7,8,0], "completion_mask": [0,0,1,1,1,1], )"
                   R"("loss_mask": [true,true,true,false,true,true], )"
                   R"("labels": [4,5,-100,7,9,0], "attention_mask": [1,1,1,1,1,0]})"),
            "[-100, -100, -100, -100, 9]");
}

TEST_F(MeantData, WhatCannotBeHonouredIsRefusedByLine) {
  for (const auto& [row, words] : std::vector<std::pair<std::string, std::string>>{
           {R"({"input_ids": [5,6], "loss_mask": [1]})", "loss_mask: expected a list as long"},
           {R"({"input_ids": [5,6], "loss_mask": [1,0.5]})", "loss_mask[1] is 0.5"},
           {R"({"input_ids": [5,6], "answer_mask": [0,1]})", R"("answer_mask" seems to say)"},
           {R"({"input_ids": [5,6], "shift_labels": [6,-100]})", R"("shift_labels" seems to say)"},
           {R"({"input_ids": [5,6], "position_ids": [3,4]})", "position_ids[0] is 3"},
           {R"({"input_ids": [5,6], "seq_lengths": [1,2]})", "seq_lengths: [1, 2] does not divide"},
           {R"({"text": "a", "loss_mask": [0,1]})", R"("loss_mask" seems to say)"},
           {R"({"input_ids": [5,6], "y": [-100,6]})", R"("y" seems to say)"},
           {R"({"input_ids": [5,6], "action_mask": [[0,1]]})", R"("action_mask" seems to say)"},
           {R"({"input_ids": [5,6], "seq_idx": [0,1]})", R"("seq_idx" seems to say)"},
           {R"({"text": "a", "loss_mask": 0})", R"("loss_mask" seems to say)"},
           {R"({"text": "a", "completion": "b"})", "the field completion"},
           {R"({"response": "Lost",)" + Chat(R"("content": "a")").substr(1), "the field response"},
           {R"({"mask": "User",)" + Chat(R"("content": "a")").substr(1), R"("mask" seems to say)"},
           {R"({"label": false,)" + Chat(R"("content": "a")").substr(1), R"("label" seems to say)"},
           {Chat(R"("content": "a", "learn": false)"), "messages: message 2: learn is not"},
           {Chat(R"("content": "a", "ignore": true)"), "messages: message 2: ignore is not"},
           {R"({"text": "a", "weight": 2})", "weight = 2"},
           {R"({"prompt": "a", "completion": "b", "label": false})", R"("label" seems to say)"},
           {R"({"prompt": "a", "completion": "b", "system": "Be brief"})", "the field system"}}) {
    EXPECT_THAT(ShowRows("\n" + row), IsRefused("line 2: " + words));
  }
  EXPECT_THAT(ShowRows(R"({"text": "a", "label": 0, "loss": 2.5, "masked_text": "b"})"),
              Succeeds());
  EXPECT_THAT(ShowRows(R"({"completion": [{"role": "assistant", "content": "Yes."}],)" +
                       Chat(R"("content": "a", "label": "good", "ignore": false)").substr(1)),
              Succeeds());
}

TEST_F(MeantData, RowsThatCamePackedHaveTheLossesOfTheRowsApart) {
  folder_.Write("apart.jsonl", "{\"input_ids\": [5,6]}\n{\"input_ids\": [7,8]}");
  ASSERT_THAT(Train({On("apart.jsonl"), Into("apart")}), Succeeds());
  for (const char* field :
       {R"("position_ids": [0,1,0,1])", R"("seq_lengths": [2,2])", R"("cu_seqlens": [0,2,4])"}) {
    folder_.Write("rows.jsonl", absl::StrCat(R"({"input_ids": [5,6,7,8], )", field, "}"));
    ASSERT_THAT(Train({"--start_over"}), Succeeds());
    EXPECT_EQ(Column("out", "loss"), Column("apart", "loss")) << field;
  }
}

TEST_F(MeantData, ATextHasOneBosAndOneEos) {
  SetInTokenizer("post_processor", R"({"type": "TemplateProcessing",
      "single": [{"SpecialToken": {"id": "b"}}, {"Sequence": {"id": "A"}}],
      "special_tokens": {"b": {"ids": [423]}}})");
  for (const char* row : {R"({"text": "!"})", R"({"text": "<|begin_of_text|>!<|endoftext|>"})",
                          R"({"prompt": "<|begin_of_text|>!", "completion": "<|endoftext|>"})",
                          R"({"prompt": "", "completion": "<|begin_of_text|>!"})"}) {
    EXPECT_EQ(Ids(row), "[423, 0, 420]") << row;
  }
  EXPECT_THAT(ShowRows(R"({"text": "!<|endoftext|>\n"})"), Prints("<|endoftext|>\n  »"));
  folder_.Write("docs/a.txt", "<|begin_of_text|>!<|endoftext|>");
  folder_.Write("docs/b.txt", "!");
  const Words flags = {On("docs/*"), "--train.seq_len=4", "--json"};
  EXPECT_EQ(Rows(RunWeft(Command("data", flags)), "input_ids"), "[423, 0, 420, 423, 0]");
}

TEST_F(MeantData, WhatTheTemplateDropsIsRefused) {
  UseTemplate("m.role in ['system', 'user', 'assistant']", "{{ m.content | trim }}");
  EXPECT_THAT(ShowRows(Chat(R"("content": " Six. \n", "tool_calls": [], "name": "a")")),
              Succeeds());
  EXPECT_THAT(
      ShowRows("\n" + Chat(R"("content": "", "tool_calls": [{"function": {"name": "f"}}])")),
      IsRefused("line 2: messages: the chat template leaves out the tool_calls of message 2"));
  EXPECT_THAT(ShowRows(Chat(R"("content": "", "toolCalls": [{"name": "f"}])")),
              IsRefused("leaves out the tool_calls"));
  for (const char* role : {R"("role": "developer")", R"("role": "human")"}) {
    // The text that is lost stands in the answer too.
    EXPECT_THAT(ShowRows(Chat(R"("content": "Two threes?")", role)),
                IsRefused("leaves out the content of message 1"));
  }
  EXPECT_THAT(ShowRows(Chat(R"("content": "a", "reasoning_content": "b")")),
              IsRefused("leaves out the reasoning_content"));
  UseTemplate("true", "{{ m.content }}");
  for (const char* role : {R"("role": "gpt")", R"("role": " Assistant.")", R"("role": "asistant")"})
    EXPECT_THAT(ShowRows(Chat(R"("content": "a")", role)), IsRefused("would not be scored"));
}

TEST_F(MeantData, ReasoningThatIsDroppedOnPurposeIsCounted) {
  UseTemplate("true",
              "{% if loop.last and m.thinking %}{{ m.thinking }}{% endif %}{{ m.content }}");
  EXPECT_THAT(ShowRows(Chat(R"("content": "Six.", "thinking": "3 + 3")")),
              Prints("1 earlier turn whose reasoning the chat template drops"));
}

TEST_F(MeantData, TheEndOfATurnJoinsTheStopTokens) {
  const auto stops = [&](const std::string& model) {
    return ReadJsonObject(Path(model + "/generation_config.json"))->Find("eos_token_id")->Dump();
  };
  folder_.Write("rows.jsonl", Chat(R"("content": "Six.")"));
  ASSERT_THAT(Train(), Succeeds());
  EXPECT_EQ(stops("out/model"), "[420, 422]");
  ASSERT_THAT(RunWeft({"export", Path("out"), "--out=" + Path("hf")}), Succeeds());
  EXPECT_EQ(stops("hf"), "[420, 422]");

  folder_.Write("rows.jsonl", R"({"text": "plain"})");
  ASSERT_THAT(Train({Into("second"), "--checkpoint.from=" + Path("out")}), Succeeds());
  EXPECT_EQ(stops("second/model"), "[420, 422]");
  ASSERT_THAT(Train({Into("plain")}), Succeeds());
  EXPECT_FALSE(PathExists(Path("plain/model/generation_config.json")));

  folder_.Write("chat.txt", "<|im_start|>assistant\nOver and under.<|im_end|>");
  ASSERT_THAT(Train({Into("rendered"), On("chat.txt"), "--train.seq_len=4"}), Succeeds());
  EXPECT_EQ(stops("rendered/model"), "[420, 422]");
}

// The ids are AutoTokenizer's.
TEST_F(MeantData, TokensThatOnlyOtherFilesNameStayWhole) {
  folder_.Write("model/added_tokens.json", R"({"<b>": 428, "<a>": 427})");
  folder_.Write("model/tokenizer_config.json",
                R"({"extra_special_tokens": {"image_token": "<i>"}, "audio_token": "<u>"})");
  EXPECT_EQ(Ids(R"({"text": "<a><b><u><i>"})"), "[427, 428, 429, 430, 420]");
}

TEST_F(MeantData, RowsAndTablesAreNotLearnedAsProse) {
  const std::string rows = "{\"text\": \"!\"}\n{\"text\": \"!\"}\n";
  for (const char* name : {"a.jsonl.00", "a.jl", "a.JSONL.txt"})
    EXPECT_THAT(Show(name, rows), Prints("2 rows")) << name;
  for (const auto& [name, contents] : {std::pair{"a.txt", rows},
                                       {"a.dat", "[\n  {\n    \"text\": \"!\"\n  }\n]"},
                                       {"a.jsonl.01", "prose"},
                                       {"a.csv", rows},
                                       {"a.txt", "prompt, completion\na, b\n"},
                                       {"a.txt", "id,title,body\n1,a,b\n"},
                                       {"a.txt", "[1, 2, 3, 4]\n[5, 6, 7, 8]\n"},
                                       {"a.txt", "\"Prompt\";\"Completion\"\na;b\n"}}) {
    EXPECT_THAT(Show(name, contents), IsRefused("data.kind")) << contents;
    EXPECT_THAT(Show(name, contents, {"--data.kind=text", "--train.seq_len=2"}), Succeeds());
  }
  const std::string table = "id\ttext\n1\t!\n2\t!\n";
  for (const char* name : {"a.csv", "a.tsv.txt", "a.csv_00"}) {
    EXPECT_THAT(Show(name, table), Prints("2 rows")) << name;
    EXPECT_THAT(Show(name, table, {"--data.kind=text", "--train.seq_len=2"}),
                Not(Prints("2 rows")));
  }
  EXPECT_THAT(Show("a.txt", table, {"--data.kind=rows"}), Prints("2 rows"));
  EXPECT_THAT(Show("a.txt", rows, {"--data.kind=rows"}), Prints("2 rows"));
  EXPECT_THAT(Show("a.txt", "Text, answer me!\n{ he said }", {"--train.seq_len=2"}), Succeeds());
  for (const char* name : {"y.tab.c", "jquery.csv.js"})
    EXPECT_THAT(Show(name, "Friends, Romans, countrymen\n", {"--train.seq_len=2"}), Succeeds());
  EXPECT_THAT(Show("a.bin", rows + rows + rows + rows), IsRefused("seems to hold text"));
}

TEST_F(MeantData, TextIsDecodedAsDataEncodingSays) {
  const std::string clean = Ids(R"({"text": "café"})");
  const std::string_view windows = "\r\n{\"text\": \"caf\xE9\"}";
  EXPECT_THAT(ShowRows(windows),
              Exits(2, AllOf(HasSubstr("line 2: is not valid UTF-8"), HasSubstr("data.encoding"))));
  const Words latin = {"--data.encoding=windows-1252", "--json"};
  EXPECT_EQ(Rows(ShowRows(windows, latin), "input_ids"), clean);
  EXPECT_EQ(Rows(ShowRows("\xEF\xBB\xBF{\"text\": \"café\"}", latin), "input_ids"), clean);
  EXPECT_THAT(Show("a.txt", "a\0b\0c\0"sv, {"--train.seq_len=1"}),
              Exits(2, AllOf(HasSubstr("line 1: holds a zero"), HasSubstr("data.encoding"))));
  EXPECT_THAT(Show("a.txt", "a\0b\0c\0"sv, {"--train.seq_len=1", "--data.encoding=utf-16le"}),
              Succeeds());
  EXPECT_THAT(ShowRows("", {"--data.encoding=ebcdic-9"}), IsRefused("iconv -l"));
}

TEST_F(MeantData, WideTokensAreNotReadAsUint16) {
  const Words flags = {"--train.seq_len=3", "--rows=1", "--json"};
  std::vector<uint32_t> padded(1 << 20);
  std::iota(padded.end() - 4, padded.end(), 5);
  std::vector<uint16_t> narrow(padded.begin(), padded.end());
  std::vector<int64_t> four(4000);
  for (size_t i = 0; i < four.size(); ++i) four[i] = static_cast<int64_t>(i * i / 3 % 4);
  const std::string small = BytesOf<uint32_t>({5, 6, 7, 8});
  for (const std::string& bytes : {BytesOf(padded), BytesOf(four), small, BytesOf<float>({5, 6})})
    EXPECT_THAT(Show("a.bin", bytes, flags), IsRefused("data.token_type"));
  for (const std::string& bytes : {BytesOf(narrow), BytesOf<uint16_t>({5, 6, 7, 0, 0, 0}),
                                   BytesOf(std::vector<uint16_t>(four.begin(), four.end()))}) {
    EXPECT_THAT(Show("a.bin", bytes, flags), Succeeds());
  }
  EXPECT_EQ(Rows(Show("a.bin", small, flags + Words{"--data.token_type=uint32"}), "input_ids"),
            "[5, 6, 7, 8]");
  EXPECT_EQ(Rows(Show("a.tokens", BytesOf(four),
                      flags + Words{"--data.token_type=int64", "--data.kind=tokens"}),
                 "input_ids"),
            "[0, 0, 1, 3]");
}

TEST_F(MeantData, ATokenFileOfAnotherTokenizerIsRefused) {
  folder_.Write("a.txt", "over and under! The weft.");
  ASSERT_THAT(
      RunWeft({"tokenize", "--model=" + Path("model"), Path("a.txt"), "--out=" + Path("a.bin")}),
      Succeeds());
  const std::string file = ContentsOf(Path("a.bin"));
  const auto count = static_cast<int32_t>((file.size() - 1024) / 2);
  EXPECT_EQ(file.substr(0, 12), BytesOf<int32_t>({20240520, 1, count}));
  const Words flags = {"--train.seq_len=2"};
  folder_.Write("model/added_tokens.json", R"({"<pad>": 427})");
  EXPECT_THAT(Show("a.bin", file, flags), Succeeds());

  folder_.Write("model/tokenizer.json",
                absl::StrReplaceAll(ReadJsonObject(Path("model/tokenizer.json"))->Dump(),
                                    {{R"("!": 0)", R"("!": 2)"}, {R"("#": 2)", R"("#": 0)"}}));
  EXPECT_THAT(Show("a.bin", file, flags), IsRefused("written with another tokenizer"));
  const std::string unnamed = file.substr(0, 12) + std::string(1012, '\0') + file.substr(1024);
  EXPECT_THAT(Show("a.bin", unnamed, flags), Succeeds());
}

TEST_F(MeantData, ValidationFilesAreLeftOutOfTraining) {
  folder_.Write("set/a.jsonl", R"({"text": "a"})");
  folder_.Write("set/b.jsonl", R"({"text": "b"})");
  EXPECT_THAT(Train({On("set/*"), "--data.valid=" + Path("set/../set/b.jsonl")}),
              Exits(0, AllOf(HasSubstr("data: 1 sequences"), HasSubstr("left out of training"))));
  EXPECT_THAT(Train({On("set/*"), "--data.valid=" + Path("set/*")}), IsRefused("none is left"));
}

TEST_F(MeantData, WildcardsSkipTheModelAndRuns) {
  folder_.Write("model/merges.txt", "a b");
  const Words flags = {On("**/*.txt"), "--train.seq_len=8"};
  ASSERT_THAT(Train(flags + Words{"--train.stop_after=1"}), Succeeds());
  ASSERT_THAT(RunWeft({"export", Path("out"), "--out=" + Path("exported")}), Succeeds());
  EXPECT_THAT(Train(flags), Prints("resuming from"));
  EXPECT_THAT(RunWeft(Command("data", flags + Words{Into("other")})), Prints("train: 2 files"));

  // Data may lie in either folder.
  folder_.Write("model/corpus.txt", "over and under, over and under, over and under");
  const Words inside = {On("model/*.txt"), "--train.seq_len=2"};
  EXPECT_THAT(RunWeft(Command("data", inside)), Prints("train: 1 file,"));
}

TEST_F(MeantData, WeightsThatCannotBeLoadedAreNoRandomStart) {
  folder_.Write("rows.jsonl", R"({"text": "a"})");
  for (const auto& [name, contents] : {std::pair{"model/final/model.safetensors", "x"},
                                       {"model/weights.bin", "x"},
                                       {"model/model.tar.gz", "x"},
                                       {"model/last", "PK\x03\x04"},
                                       {"model/final.bin", "PK\x03\x04"}}) {
    folder_.Write(name, contents);
    EXPECT_THAT(Train(), IsRefused("cannot load these weights")) << name;
    ASSERT_OK(RemovePath(Path(name)));
  }
  // A run inside the model's folder is none of its weights.
  ASSERT_THAT(Train({Into("model/runs/a"), "--train.stop_after=1"}), Succeeds());
  EXPECT_THAT(Train({Into("model/runs/a")}), Prints("resuming from"));
  EXPECT_THAT(Train({"--model.path=" + Path("model/runs/a/checkpoints/step-2/model_files")}),
              IsRefused("has none of its weights"));
}

TEST_F(MeantData, PretrainedWeightsTakeNoTextWithoutTheirTokenizer) {
  folder_.Write("rows.jsonl", R"({"text": "a"})");
  ASSERT_THAT(Train({Into("first")}), Succeeds());
  ASSERT_OK(RemovePath(Path("first/model/tokenizer.json")));
  const std::string base = "--model.path=" + Path("first/model");
  for (const char* data : {"rows.jsonl", "text.txt"})
    EXPECT_THAT(Train({base, On(data)}), IsRefused("no tokenizer.json, so it cannot take text"));
  EXPECT_THAT(RunWeft({"sample", "--model=" + Path("first/model"), "--prompt=a"}),
              IsRefused("cannot take text"));
  folder_.Write("ids.jsonl", R"({"input_ids": [5, 6]})");
  EXPECT_THAT(Train({base, On("ids.jsonl")}), Succeeds());

  // Weights that Weft itself trained on bytes go on taking them.
  ASSERT_OK(RemovePath(Path("model/tokenizer.json")));
  ASSERT_THAT(Train({Into("bytes")}), Succeeds());
  EXPECT_THAT(Train({"--model.path=" + Path("bytes/model"), "--start_over"}), Succeeds());
}

TEST_F(MeantData, WeightsKeepTheMeaningsOfTheirIds) {
  const std::string from = "--checkpoint.from=" + Path("first");
  ASSERT_THAT(Train({Into("first"), On("text.txt")}), Succeeds());
  ASSERT_THAT(
      RunWeft({"tokenize", "--model=" + Path("model"), Path("text.txt"), "--out=" + Path("a.bin")}),
      Succeeds());
  folder_.Write("model/tokenizer.json",
                absl::StrReplaceAll(ReadJsonObject(Path("model/tokenizer.json"))->Dump(),
                                    {{R"("!": 0)", R"("!": 2)"}, {R"("#": 2)", R"("#": 0)"}}));
  EXPECT_THAT(Train({from, On("text.txt")}), IsRefused("gives its ids other meanings"));
  ASSERT_OK(RemovePath(Path("model/tokenizer.json")));
  EXPECT_THAT(Train({from, On("text.txt")}), IsRefused("model.path has none"));

  ASSERT_THAT(Train({Into("bytes"), On("text.txt")}), Succeeds());
  EXPECT_THAT(Train({"--model.path=" + Path("bytes/model"), On("a.bin")}),
              IsRefused("trained on bytes"));
  EXPECT_THAT(Train({"--model.path=" + Path("first/model"), "--checkpoint.from=" + Path("bytes"),
                     On("text.txt")}),
              IsRefused("trained on bytes"));
}

TEST_F(MeantData, NewDataAfterACheckpointStartsAtItsBeginning) {
  folder_.Write("rows.jsonl", "{\"text\": \"a\"}\n{\"text\": \"b\"}\n{\"text\": \"c\"}");
  ASSERT_THAT(Train({Into("first")}), Succeeds());
  const auto position = [&](const Words& flags) {
    EXPECT_THAT(Train(flags + Words{"--checkpoint.from=" + Path("first"), "--start_over"}),
                Succeeds());
    return NumberIn("out/checkpoints/step-2/weft-run.json", "position");
  };
  EXPECT_EQ(position({}), 8);
  EXPECT_EQ(position({"--data.shuffle"}), 4);
  EXPECT_EQ(position({On("text.txt")}), 4);
}

TEST_F(MeantData, RowsThatTruncationLeavesUnscoredAreCounted) {
  const std::string rows = R"({"input_ids": [5,6,7], "labels": [-100,-100,7]})"
                           "\n{\"input_ids\": [5,6,7]}\n{\"input_ids\": [5,6]}";
  const Words flags = {"--train.seq_len=2", "--data.overflow=truncate"};
  const auto counted = Prints("1 row left with nothing scored by truncation");
  EXPECT_THAT(ShowRows(rows, flags), counted);
  EXPECT_THAT(Train(flags + Words{"--train.stop_after=1"}), counted);
  // Other rows are other data, though the files are the same.
  EXPECT_THAT(Train({flags[0], "--data.overflow=drop"}), IsRefused("data.train.sequences was 3"));
}

TEST_F(MeantData, TheOpeningLinesGiveEpochsAndArithmetic) {
  folder_.Write("rows.jsonl", R"({"text": "a"})");
  EXPECT_THAT(Train({"--train.steps=8"}), Prints("16 epochs; float32, zero 0, dropout 0\n"));
  folder_.Write("model/config.json", kModel);
  ASSERT_OK(RemovePath(Path("model/tokenizer.json")));
  EXPECT_THAT(Train({On("text.txt"), "--train.seq_len=1", "--train.steps=1", "--start_over",
                     "--train.dtype=bf16", "--parallel.zero=1"}),
              Prints("0.57% of an epoch; bfloat16, zero 1, dropout 0.1\n"));
}

TEST_F(MeantData, OtherTrainersNamesLeadToOursAndNoneIsGuessed) {
  for (const char* flag :
       {"--train.gradient_accumulation_steps=4", "--gradient_accumulation_steps=4"})
    EXPECT_THAT(Train({flag}), IsRefused("did you mean train.microbatches?"));
  EXPECT_THAT(Train({"--train.bf16"}), IsRefused("did you mean train.dtype?"));
  EXPECT_THAT(Train({"--model.lora_rank=8"}), IsRefused("did you mean lora.rank?"));
  EXPECT_THAT(Train({"--data.weights=[1,2]"}),
              IsRefused("data.train? An entry of it takes a weight"));
  EXPECT_THAT(Train({"--train.logging_steps=1"}), Exits(2, Not(HasSubstr("did you mean"))));
}

}  // namespace
}  // namespace weft::trainer
