// Weighted and held-out data through the commands.
#include <string>

#include "trainer/testing/tiny_run.h"

namespace weft::trainer {
namespace {

using ::testing::AllOf;
using ::testing::FloatNear;
using ::testing::HasSubstr;
using ::testing::Pointwise;

class MixedData : public TinyRun {
 protected:
  MixedData() {
    std::string rows;
    for (int i = 0; i < 10; ++i)
      absl::StrAppend(&rows, R"({"body": ")", std::string(3 + (4 * i), 'a' + i), "\"}\n");
    folder_.Write("rows.jsonl", rows);
    folder_.Write("run.toml", R"(model.path = 'model'
        train = {steps = 6, batch = 4, seq_len = 16, threads = 1, device = 'cpu'}
        output.dir = 'out'
        [data]
        train = ['text.txt', {path = 'rows.jsonl', weight = 3, fields = {text = 'body'}}]
        valid_fraction = 0.2
        overflow = 'split'
        pack = true)");
  }
};

TEST_F(MixedData, IsTheSameInAnyLayoutAndAcrossAResume) {
  ASSERT_THAT(Train({Into("whole")}), Succeeds());
  ASSERT_THAT(Train({"--train.stop_after=3", "--parallel.dp=2"}), Succeeds());
  EXPECT_THAT(Train({"--data.valid_fraction=0.5"}), IsRefused("data.train.fingerprint"));
  ASSERT_THAT(Train({"--parallel.pp=2", "--train.microbatches=2"}), Succeeds());
  EXPECT_THAT(Column("out", "loss"), Pointwise(FloatNear(1e-4), Column("whole", "loss")));
  EXPECT_NEAR(Column("out", "valid_loss").back(), Column("whole", "valid_loss").back(), 1e-4);
}

TEST_F(MixedData, ShowsEachSourcesShareAndEpochs) {
  EXPECT_THAT(
      RunWeft(Command("data", {})),
      Exits(0, AllOf(HasSubstr("text.txt: 25% of them, 0.3333 epochs of its 18 sequences"),
                     HasSubstr("rows.jsonl: 75% of them"), HasSubstr("2 rows held out"),
                     HasSubstr("4 sequences held out"), HasSubstr("valid: 2 files, 2 rows"))));
}

}  // namespace
}  // namespace weft::trainer
