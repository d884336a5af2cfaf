// What the families' layers mean for the commands: windows, soft caps, LongRoPE and dropout.
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "trainer/io/json.h"
#include "trainer/testing/run_weft.h"
#include "trainer/testing/tiny_run.h"

namespace weft::trainer {
namespace {

class Family : public TinyRun {
 protected:
  void WriteConfig(std::string_view type, std::string_view fields) const {
    folder_.Write("model/config.json",
                  absl::StrCat(R"({"model_type": ")", type, R"(", "hidden_size": 64, "head_dim": 16,
                      "intermediate_size": 64, "num_hidden_layers": 4, "num_attention_heads": 4,
                      "num_key_value_heads": 2, )",
                               fields, "}"));
  }

  Json PlanWith(const Words& flags) const {
    const Outcome outcome = RunWeft(Command("plan", flags + Words{"--json", "--machine=cpu"}));
    EXPECT_THAT(outcome, Succeeds());
    return ParseJson(outcome.out).value();
  }

  double AttentionFlops(int seq_len) const {
    const Json plan = PlanWith({absl::StrCat("--train.seq_len=", seq_len)});
    double flops = 0;
    for (const Json& kernel : ListField(plan, "kernels")) {
      if (TextField(kernel, "kind") == "attention") flops += *kernel.Find("flops")->number();
    }
    return flops;
  }
};

TEST_F(Family, AWindowsCostGrowsAsTheSequenceAndNotAsItsSquare) {
  WriteConfig("mistral", R"("vocab_size": 256, "sliding_window": 64)");
  EXPECT_NEAR(AttentionFlops(8192) / AttentionFlops(2048), 4, 0.1);
  WriteConfig("mistral", R"("vocab_size": 256, "sliding_window": null)");
  EXPECT_NEAR(AttentionFlops(8192) / AttentionFlops(2048), 16, 0.1);
}

TEST_F(Family, CappedLogitsAreNeverHeldWhole) {
  WriteConfig("gemma2", R"("vocab_size": 65536)");
  for (const char* dtype : {"--train.dtype=float32", "--train.dtype=bfloat16"}) {
    const Json plan = PlanWith({"--train.seq_len=2048", dtype});
    EXPECT_EQ(plan.Find("declined")->Dump(), "[]");
    EXPECT_LT(plan.Find("peak_bytes")->integer(), int64_t{4} * 2048 * 65536 * 2 / 2);
  }
}

TEST_F(Family, PackedRowsKeepTheirWindows) {
  folder_.Write("rows.jsonl", R"({"input_ids": [3, 1, 4, 1, 5, 9, 2]}
      {"input_ids": [6, 5, 3]}
      {"input_ids": [5, 8, 9, 7, 9, 3]})");
  const Words flags = {"--model.path=" + OraclePath("gemma2_caps", "model"),
                       "--data.train=" + Path("rows.jsonl"), "--train.steps=1"};
  ASSERT_THAT(Train(flags + Words{"--train.batch=3"}), Succeeds());
  ASSERT_THAT(
      Train(flags + Words{"--train.batch=1", "--data.pack", "--parallel.cp=2", Into("packed")}),
      Succeeds());
  for (const char* figure : {"loss", "grad_norm"})
    EXPECT_NEAR(Column("packed", figure)[0], Column("out", figure)[0], 1e-5);
}

// The model's short context is 8 tokens. A prompt that is already longer has no cache to redo.
TEST_F(Family, ASampleGoesOnAsItsOwnBeginningWouldAcrossLongRopesSwitch) {
  const auto continued = [](const std::vector<int64_t>& text, size_t length) {
    const Outcome outcome = RunWeft({"sample", "--model=" + OraclePath("phi3_longrope", "model"),
                                     "--temperature=0", "--ids=" + absl::StrJoin(text, ","),
                                     absl::StrCat("--max_tokens=", length - text.size())});
    const Json made = ParseJson(outcome.out).value();
    std::vector<int64_t> longer;
    for (const Json& token : *made.array()) longer.push_back(*token.integer());
    return longer;
  };
  for (const int64_t first : {5, 11, 23}) {
    const std::vector<int64_t> prompt = {first, 30, 7, 33, 19};
    EXPECT_EQ(continued(prompt, 14), continued(continued(continued(prompt, 7), 9), 14));
  }
}

TEST_F(Family, SaysWhenShortRowsTakeLongRopesLongFrequencies) {
  folder_.Write("rows.jsonl", R"({"input_ids": [3, 1, 4, 1, 5]})");
  const Words flags = {"--model.path=" + OraclePath("phi3_longrope", "model"),
                       "--data.train=" + Path("rows.jsonl"), "--train.steps=1", "--start_over"};
  const auto warns = ::testing::HasSubstr("LongRoPE");
  EXPECT_THAT(Train(flags + Words{"--train.seq_len=9"}), Exits(0, warns));
  EXPECT_THAT(Train(flags + Words{"--train.seq_len=8"}), Exits(0, ::testing::Not(warns)));
}

TEST_F(Family, ModelDropoutIsAsIfTheConfigSaidSo) {
  ASSERT_THAT(Train({"--model.dropout=0.3", "--train.stop_after=3"}),
              Exits(0, ::testing::HasSubstr("dropout 0.3")));
  EXPECT_THAT(Train({"--model.dropout=0"}), IsRefused("dropout was 0.3"));
  Json config = ParseJson(kModel).value();
  for (const char* rate : {"attn_pdrop", "embd_pdrop", "resid_pdrop"}) config.Set(rate, 0.3);
  folder_.Write("model/config.json", config.Dump());
  ASSERT_THAT(Train({"--train.stop_after=3", Into("configured")}), Succeeds());
  EXPECT_EQ(Column("configured", "loss"), Column("out", "loss"));
}

}  // namespace
}  // namespace weft::trainer
