// PyTorch programs through the commands: their data, their weights, and what is refused.
#include <cstdint>
#include <string>
#include <vector>

#include "absl/strings/str_join.h"
#include "trainer/io/safetensors.h"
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
  for (int row = 0; row < 12; ++row) {
    std::vector<int64_t> own_ids, own_labels;
    for (int i = 0; i < 3 + row; ++i) {
      own_ids.push_back((row * 7 + i * i) % 67);
      own_labels.push_back(i % 4 == 2 ? -100 : own_ids.back());
    }
    absl::StrAppend(&rows, R"({"input_ids": [)", absl::StrJoin(own_ids, ","), R"(], "labels": [)",
                    absl::StrJoin(own_labels, ","), "]}\n");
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
  EXPECT_THAT(Run("data", "program_llama", {on_rows}), Exits(0, HasSubstr("12 sequences of 14")));
  EXPECT_THAT(Run("train", "program_llama", {on_rows, "--data.pack"}), IsRefused("data.pack"));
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
  EXPECT_THAT(train("--lora.rank=2"), IsRefused("get_peft_model"));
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

}  // namespace
}  // namespace weft::trainer
