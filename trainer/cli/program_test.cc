// PyTorch programs through the commands: their data, their weights, and what is refused.
#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "absl/strings/str_join.h"
#include "trainer/io/safetensors.h"
#include "trainer/io/safetensors_header.h"
#include "trainer/testing/tiny_run.h"

namespace weft::trainer {
namespace {

using ::testing::HasSubstr;

class Program : public TinyRun {
 protected:
  Outcome Run(const std::string& command, const std::string& name, const Words& flags = {},
              std::string_view out = "out") const {
    return RunWeft(Words{command, OraclePath(name, "run.toml"), Into(out), "--train.device=cpu"} +
                   flags);
  }

  // A safetensors file of int64 tensors with `rows` rows each.
  std::string WriteData(const std::vector<std::pair<std::string, std::vector<int64_t>>>& tensors,
                        int64_t rows) const {
    Json::Object entries;
    std::string bytes;
    for (const auto& [name, values] : tensors) {
      const int64_t begin = std::ssize(bytes);
      bytes += BytesOf(values);
      entries.emplace_back(name, SafetensorsEntry("I64", {rows, std::ssize(values) / rows}, begin,
                                                  std::ssize(bytes)));
    }
    folder_.Write("data.safetensors", SafetensorsHeader(entries) + bytes);
    return "--data.train=" + Path("data.safetensors");
  }
};

TEST_F(Program, RowsOfTokensTrainAsTheSameTensorsDo) {
  std::vector<int64_t> ids, labels;
  std::string rows;
  size_t five_rows = 0;
  for (int row = 0; row < 12; ++row) {
    std::vector<int64_t> own_ids, own_labels;
    for (int i = 0; i < 3 + row; ++i) {
      own_ids.push_back((row * 7 + i * i) % 67);
      own_labels.push_back(i % 4 == 2 ? -100 : own_ids.back());
    }
    absl::StrAppend(&rows, R"({"input_ids": [)", absl::StrJoin(own_ids, ","), R"(], "labels": [)",
                    absl::StrJoin(own_labels, ","), "]}\n");
    if (row == 4) five_rows = rows.size();
    own_ids.resize(14, 0);
    own_labels.resize(14, -100);
    ids.insert(ids.end(), own_ids.begin(), own_ids.end());
    labels.insert(labels.end(), own_labels.begin(), own_labels.end());
  }
  folder_.Write("rows.jsonl", rows);
  const std::string on_rows = "--data.train=" + Path("rows.jsonl");
  ASSERT_THAT(Run("train", "program_llama", {on_rows}), Succeeds());
  ASSERT_THAT(Run("train", "program_llama",
                  {WriteData({{"input_ids", ids}, {"labels", labels}}, 12)}, "tensors"),
              Succeeds());
  EXPECT_EQ(Column("out", "loss"), Column("tensors", "loss"));
  // Validation ends with a short batch.
  const auto valid_loss = [&](const std::string& file) {
    const std::string out =
        Run("eval", "program_llama", {"--data.valid=" + Path(file), "--json"}).out;
    return FieldOf(ParseJson(out).value(), "valid_loss").number().value();
  };
  folder_.Write("five.jsonl", rows.substr(0, five_rows));
  ids.resize(5 * 14);
  labels.resize(5 * 14);
  WriteData({{"input_ids", ids}, {"labels", labels}}, 5);
  EXPECT_EQ(valid_loss("data.safetensors"), valid_loss("five.jsonl"));
  EXPECT_THAT(Run("data", "program_llama", {on_rows}), Exits(0, HasSubstr("12 sequences of 14")));
  EXPECT_THAT(Run("train", "program_llama", {on_rows, "--data.pack"}), IsRefused("data.pack"));
}

TEST_F(Program, ChatsGoThroughTheNamedTemplate) {
  folder_.Write("chat.jinja", "{% for turn in messages %}{{ turn.content }};{% endfor %}");
  folder_.Write("chats.jsonl", R"({"messages": [{"role": "user", "content": "1+1"}, )"
                               R"({"role": "assistant", "content": "2"}]})");
  EXPECT_THAT(
      Run("data", "program_llama",
          {"--data.train=" + Path("chats.jsonl"), "--model.chat_template=" + Path("chat.jinja")}),
      Exits(0, HasSubstr("1+1;«2;")));
}

TEST_F(Program, AnExportHasTheWholeStateDictAndCanStartAnotherRun) {
  ASSERT_THAT(Run("train", "program_convnet", {"--data.valid_fraction=0.25"}), Succeeds());
  ASSERT_THAT(RunWeft({"export", Path("out"), "--out=" + Path("again/model")}), Succeeds());
  EXPECT_TRUE(Weights("again") == Weights("out"));
  ASSERT_OK_AND_ASSIGN(const auto file,
                       SafetensorsReader::Open(Path("out/model/model.safetensors")));
  const auto count = file.PlaceOf("blocks.0.1.num_batches_tracked");
  ASSERT_TRUE(count);
  EXPECT_EQ(count->dtype, "I64");
  EXPECT_EQ(Weights("out").substr(count->offset, 8),
            BytesOf<int64_t>({6}));  // Validation adds none.

  const Words resumed = {"--data.valid_fraction=0.25", "--model.weights=" + Path("again/model")};
  ASSERT_THAT(Run("train", "program_convnet", resumed, "next"), Succeeds());
  EXPECT_EQ(Column("next", "valid_loss").front(), Column("out", "valid_loss").back());
  EXPECT_THAT(Run("train", "program_convnet", {"--model.weights=" + Path("out/model")}),
              IsRefused("would replace the input"));
  EXPECT_THAT(Run("train", "program_convnet", {"--model.path=" + Path("again/model")}),
              IsRefused("as model.weights"));
}

TEST_F(Program, TiedWeightsAreExportedUnderBothNames) {
  ASSERT_THAT(Run("train", "program_llama", {"--train.steps=1"}), Succeeds());
  ASSERT_OK_AND_ASSIGN(const auto file,
                       SafetensorsReader::Open(Path("out/model/model.safetensors")));
  std::vector<float> embedding(67 * 24), head(embedding.size());
  ASSERT_OK(file.Read("model.model.embed_tokens.weight", Window::Whole({67, 24}), embedding));
  ASSERT_OK(file.Read("model.lm_head.weight", Window::Whole({67, 24}), head));
  EXPECT_EQ(head, embedding);
}

TEST_F(Program, SaysWhatDoesNotFit) {
  const auto train = [&](const std::string& flag) { return Run("train", "program_llama", {flag}); };
  EXPECT_THAT(train("--train.batch=8"), IsRefused("was exported for a batch of 12"));
  EXPECT_THAT(train("--train.seq_len=9"), IsRefused("was exported for sequences of 14"));
  EXPECT_THAT(Run("train", "program_llama", {"--lora.rank=2", "--lora.targets=embed_tokens"}),
              IsRefused("it is tied to model.lm_head.weight"));
  EXPECT_THAT(train("--model.init=random"), IsRefused("export it with random ones"));
  EXPECT_THAT(train("--model.weights=" + OraclePath("program_convnet", "model")),
              IsRefused("has none of the program's weights"));

  const std::vector<int64_t> ones(14, 1);
  EXPECT_THAT(train(WriteData({{"input_ids", ones}}, 1)),
              IsRefused("no tensor for the program's argument labels"));
  EXPECT_THAT(train(WriteData({{"input_ids", ones}, {"labels", ones}}, 2)),
              IsRefused("input_ids is I64[2,7]"));
  EXPECT_THAT(train(WriteData({{"input_ids", ones}, {"labels", std::vector<int64_t>(14, 67)}}, 1)),
              IsRefused("example 0 has 67 in labels"));
  EXPECT_THAT(Run("train", "program_vit", {"--data.train=" + Path("text.txt")}),
              IsRefused("a tensor for each of pixel_values, labels"));
}

TEST_F(Program, IsPlannedAndVerified) {
  EXPECT_THAT(Run("plan", "program_llama", {"--parallel.auto_ranks=4"}), Succeeds());
  EXPECT_THAT(Run("verify", "program_convnet", {"--parallel.dp=2", "--train.microbatches=2"}),
              Exits(0, HasSubstr("they agree")));
}

// The variants of one small module, which trainer/models/program/testdata/record_taggers.py lists.
class Tagger : public TinyRun {
 protected:
  Tagger() {
    std::string rows;
    for (int row = 0; row < 8; ++row) {
      absl::StrAppend(&rows, R"({"input_ids": [)", row, ",", 20 - row, R"(,3,9], "labels": [)",
                      row % 3, ",1,", row % 2, ",2]}\n");
    }
    folder_.Write("rows.jsonl", rows);
    folder_.Write("valid.jsonl", rows);
    folder_.Write("run.toml", absl::StrCat("model.path = '", Recorded("tagger.pt2"), R"('
data = {train = 'rows.jsonl', valid = 'valid.jsonl'}
train = {steps = 4, batch = 4, threads = 1, device = 'cpu'}
optim.lr = 0.05
output.dir = 'out'
)"));
  }

  static std::string Recorded(std::string_view name) {
    return std::filesystem::absolute(absl::StrCat("trainer/models/program/testdata/", name));
  }
  static std::string Variant(const std::string& name) {
    return "--model.path=" + Recorded(name + ".pt2");
  }
  Outcome Evaluate(const Words& flags) const { return RunWeft(Command("eval", flags)); }
};

TEST_F(Tagger, AChangedProgramIsNotResumed) {
  ASSERT_THAT(Train({"--train.stop_after=2"}), Succeeds());
  for (const char* variant : {"other_shift", "other_constant", "frozen", "more_buffers"})
    EXPECT_THAT(Train({Variant(variant)}), IsRefused("holds a different run")) << variant;
  EXPECT_THAT(Evaluate({Variant("other_shift")}), IsRefused("is of a different model"));
  EXPECT_THAT(Train({Variant("more_buffers"), "--accept_changes"}), IsRefused("has no gain"));
  EXPECT_NEAR(ValidLoss({Variant("larger_batch"), "--train.batch=8"}), ValidLoss({}), 1e-6);
  ASSERT_THAT(Train(), Succeeds());
  ASSERT_THAT(Train({Into("unbroken")}), Succeeds());
  EXPECT_TRUE(Weights("out") == Weights("unbroken"));
}

TEST_F(Tagger, DropoutIsOnlyForTraining) {
  ASSERT_THAT(Train(), Succeeds());
  ASSERT_THAT(Train({"--model.dropout=0", Into("without")}), Succeeds());
  EXPECT_NE(Column("out", "loss")[0], Column("without", "loss")[0]);
  EXPECT_EQ(Column("out", "valid_loss")[0], Column("without", "valid_loss")[0]);
}

TEST_F(Tagger, LabelsAreCheckedAgainstItsClasses) {
  folder_.Write("rows.jsonl", R"({"input_ids": [1, 2, 3], "labels": [0, 3, 1]})");
  EXPECT_THAT(Train(), IsRefused("the data does not suit"));
}

TEST_F(Tagger, AHeadOfAnotherSizeStartsNew) {
  const std::string weights = "--model.weights=" + Recorded("five_classes.safetensors");
  EXPECT_EQ(ValidLoss({"--untrained", Variant("only_head"), weights}), ValidLoss({"--untrained"}));
  EXPECT_THAT(Train({weights}), IsRefused("head.weight is F32[5,8]"));
  EXPECT_THAT(Train({Variant("only_head")}), IsRefused("saved without the values of"));
  // LoRA would otherwise leave it random.
  ASSERT_THAT(Train({Variant("only_head"), weights, "--lora.rank=2"}), Succeeds());
  EXPECT_TRUE(SafetensorsReader::Open(Path("out/adapter/adapter_model.safetensors"))
                  ->Contains("base_model.model.head.weight"));
}

TEST_F(Tagger, TheAdapterAndTheMergedModelGiveTheTrainedLoss) {
  const Words lora = {"--lora.rank=2"};
  ASSERT_THAT(Train(lora + Words{"--parallel.tp=2", "--train.stop_after=2"}), Succeeds());
  ASSERT_THAT(Train(lora + Words{"--parallel.dp=2"}), Exits(0, HasSubstr("on 2 matrices")));
  const std::vector<float> losses = Column("out", "valid_loss");
  EXPECT_LT(losses.back(), losses.front() - 0.01);
  const Words untrained = {"--untrained", Into("elsewhere")};
  EXPECT_NEAR(ValidLoss(untrained + Words{"--model.weights=" + Path("out/model")}), losses.back(),
              1e-5);
  EXPECT_NEAR(ValidLoss(untrained + Words{"--lora.from=" + Path("out/adapter")}), losses.back(),
              1e-5);
  ASSERT_THAT(RunWeft({"export", Path("out"), "--out=" + Path("again/model")}), Succeeds());
  EXPECT_TRUE(Weights("again") == Weights("out"));
  for (const char* file : {"/adapter_config.json", "/adapter_model.safetensors"})
    EXPECT_EQ(ContentsOf(Path("again/model/adapter") + file),
              ContentsOf(Path("out/adapter") + file));
  EXPECT_THAT(RunWeft(Command("verify", lora + Words{"--parallel.tp=2", "--parallel.pp=2"})),
              Succeeds());
  EXPECT_THAT(RunWeft(Command("plan", lora + Words{"--parallel.auto_ranks=4"})), Succeeds());
}

TEST_F(Tagger, LoraRefusesAWeightThatIsAlsoLookedUp) {
  EXPECT_THAT(Train({"--lora.rank=2", "--lora.targets=embedding"}), IsRefused("reads it too"));
}

}  // namespace
}  // namespace weft::trainer
