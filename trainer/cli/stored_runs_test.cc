// Run folders that the first release wrote, each stopped after step 3 of 6, go on.
#include <filesystem>
#include <string>
#include <vector>

#include "trainer/testing/tiny_run.h"

namespace weft::trainer {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::FloatNear;
using ::testing::HasSubstr;
using ::testing::Pointwise;

class StoredRuns : public TinyRun {
 protected:
  StoredRuns() {
    std::filesystem::copy("trainer/checkpoint/testdata/v1_runs", Path("v1"),
                          std::filesystem::copy_options::recursive);
  }

  Outcome Resume(const std::string& run, const Words& flags = {}) const {
    return RunWeft(Words{"train", Path("v1/" + run + "/run.toml")} + flags);
  }
};

// It began with checkpoint.from on new data, at position 4, where a new run would now rewind. The
// figures are those of the first release's run without a break.
TEST_F(StoredRuns, OneGoesOnAtItsOwnPlaceToTheUnbrokenLosses) {
  EXPECT_THAT(Resume("same_tokens", {"--train.stop_after=3"}),
              Exits(0, HasSubstr("nothing to do")));
  ASSERT_THAT(Resume("same_tokens"), Exits(0, HasSubstr("resuming from")));
  EXPECT_THAT(Column("v1/same_tokens/out", "loss"),
              Pointwise(FloatNear(1e-5),
                        std::vector{6.569658, 6.000029, 6.051083, 6.514528, 6.245407, 6.039562}));
  EXPECT_THAT(Column("v1/same_tokens/out", "valid_loss"),
              Pointwise(FloatNear(1e-5), std::vector{5.874366, 5.535449}));
  EXPECT_EQ(NumberIn("v1/same_tokens/out/model/weft-export.json", "step"), 6);
  // Its best so far stays, since nothing says which data that loss was on.
  EXPECT_THAT(*ListFolder(Path("v1/same_tokens/out/checkpoints")), ElementsAre("step-3", "step-6"));
}

TEST_F(StoredRuns, OneWhoseRowsNowTokenizeOtherwiseSaysWhyAndMayGoOn) {
  EXPECT_THAT(Resume("other_tokens"),
              Exits(2, AllOf(HasSubstr("2 rows with turns or tokens that a weight or a mask"),
                             HasSubstr("1 row with a BOS or end-of-text token spelled out"),
                             HasSubstr("--accept_changes"))));
  ASSERT_THAT(Resume("other_tokens", {"--accept_changes", "--train.stop_after=4"}), Succeeds());
  ASSERT_THAT(Resume("other_tokens"), Succeeds());
  EXPECT_THAT(Column("v1/other_tokens/out", "step"), ElementsAre(1, 2, 3, 4, 5, 6));
  EXPECT_EQ(NumberIn("v1/other_tokens/out/checkpoints/step-6/weft-run.json", "position"), 12);
}

TEST_F(StoredRuns, OneOnDataThatIsNowReadOtherwiseIsToldTheWayBack) {
  folder_.Write("a.csv", "text\nover and under\n");
  folder_.Write("a.jsonl", R"({"system": "S", "messages": [{"role": "user", "content": "Q"}, )"
                           R"({"role": "assistant", "content": "A"}]})");
  EXPECT_THAT(Resume("other_tokens", {"--data.train=" + Path("a.csv")}),
              IsRefused(R"(data.kind = "text")"));
  EXPECT_THAT(Resume("other_tokens", {"--data.train=" + Path("a.jsonl")}),
              IsRefused(R"(data.fields = { system = "" })"));
}

TEST_F(StoredRuns, AnEarlierValidationMayStayTheBest) {
  ASSERT_THAT(Resume("same_tokens", {"--optim.lr=3", "--accept_changes"}), Succeeds());
  EXPECT_EQ(NumberIn("v1/same_tokens/out/summary.json", "best_step"), 3);
}

TEST_F(StoredRuns, ItsModelIsWeftsAndIsMarkedWithItsStep) {
  const std::string out = Path("v1/same_tokens/out");
  EXPECT_THAT(Resume("same_tokens", {"--train.max_minutes=1e-9"}),
              Exits(1, HasSubstr("model still holds step 3")));
  EXPECT_EQ(NumberIn("v1/same_tokens/out/summary.json", "model_step"), 3);
  EXPECT_THAT(RunWeft({"export", out, "--out=" + Path("v1/other_tokens/out/model")}), Succeeds());
}

TEST_F(StoredRuns, ACopiedCheckpointIsKnownByItsRecord) {
  const std::string series = Path("v1/same_tokens/out/checkpoints");
  std::filesystem::copy(series + "/step-3", series + "/step-100",
                        std::filesystem::copy_options::recursive);
  EXPECT_THAT(Resume("same_tokens"), Exits(0, HasSubstr("it was saved as step-3")));
  EXPECT_THAT(*ListFolder(series), ElementsAre("damaged-step-100", "step-3", "step-6"));
}

}  // namespace
}  // namespace weft::trainer
