// Weft replaces only what it wrote, never its input, and keeps the checkpoints that matter.
#include <sys/stat.h>

#include <cstdlib>
#include <filesystem>
#include <string>

#include "trainer/testing/tiny_run.h"

namespace weft::trainer {
namespace {

namespace fs = std::filesystem;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;

class LostFiles : public TinyRun {
 protected:
  Outcome Export(std::string_view to, const Words& flags = {}) const {
    return RunWeft(Words{"export", Path("out"), "--out=" + Path(to)} + flags);
  }

  void Copy(std::string_view from, std::string_view to) const {
    fs::copy(Path(from), Path(to), fs::copy_options::recursive);
  }

  int ModeOf(const std::string& path) const {
    return static_cast<int>(fs::status(path).permissions());
  }

  // Training on digits makes letters ever less likely, so the first validation is the best.
  Words Overfit() const {
    return {"--data.valid=" + folder_.Write("letters.txt", std::string(100, 'z')), "--eval.every=2",
            "--checkpoint.keep=1"};
  }
};

TEST_F(LostFiles, AnExportGoesOnlyIntoAnEmptyFolderOrAnEarlierExport) {
  ASSERT_THAT(Train(), Succeeds());
  folder_.Write("project/config.json", "mine");
  folder_.Write("project/tokenizer.json", "mine too");
  folder_.Write("project/notes.txt", "kept");
  for (const char* folder : {"project", "model"}) EXPECT_THAT(Export(folder), IsRefused("--force"));
  EXPECT_EQ(ContentsOf(Path("project/config.json")), "mine");
  EXPECT_EQ(ContentsOf(Path("model/config.json")), kModel);

  ASSERT_THAT(Export("project", {"--force"}), Succeeds());
  EXPECT_THAT(*ListFolder(Path("project")),
              ElementsAre("config.json", "model.safetensors", "notes.txt", "weft-export.json"));
  // What the user adds to an export stays, and what the user changes is no longer Weft's.
  folder_.Write("project/chat_template.jinja", "added");
  ASSERT_THAT(Export("project"), Succeeds());
  EXPECT_EQ(ContentsOf(Path("project/chat_template.jinja")), "added");
  FlipABit("project/model.safetensors");
  EXPECT_THAT(Export("project"), IsRefused("model.safetensors: is not as Weft exported it"));

  ASSERT_OK(CreateFolder(Path("empty")));
  EXPECT_THAT(Export("empty"), Succeeds());
}

TEST_F(LostFiles, AnExportSparesItsBaseEvenIfWeftWroteThat) {
  ASSERT_THAT(Train({Into("first")}), Succeeds());
  const std::string base = Weights("first");
  ASSERT_THAT(Train({"--model.path=" + Path("first/model")}), Succeeds());
  EXPECT_THAT(Export("first/model"), IsRefused("the model that the run began with"));
  ASSERT_THAT(Train({"--model.path=" + Path("first/model"), "--model.init=random", "--start_over"}),
              Succeeds());
  EXPECT_THAT(Export("first/model"), IsRefused("the model that the run began with"));
  EXPECT_TRUE(Weights("first") == base);
}

TEST_F(LostFiles, GoingBackToAnEarlierCheckpointIsNeverAResume) {
  ASSERT_THAT(Train({"--checkpoint.every=1"}), Succeeds());
  const Words back = {"--checkpoint.from=" + Path("out/checkpoints/step-10"), "--train.steps=20"};
  EXPECT_THAT(Train(back + Words{"--accept_changes"}), IsRefused("--start_over"));
  EXPECT_THAT(Train(back + Words{"--start_over"}), Succeeds());
  EXPECT_TRUE(PathExists(Path("out/earlier-1/checkpoints/step-10")));
}

TEST_F(LostFiles, ADumpReplacesOnlyAnEarlierDump) {
  const Words flags = {"--dump=" + Path("dump"), "--start_over"};
  for (int time = 0; time < 2; ++time) ASSERT_THAT(Train(flags), Succeeds());
  const std::string mine = folder_.Write("dump/" + ListFolder(Path("dump"))->back(), "my own");
  EXPECT_THAT(Train(flags), IsRefused("cannot tell that it wrote it"));
  EXPECT_EQ(ContentsOf(mine), "my own");
}

TEST_F(LostFiles, NothingIsWrittenIntoTheHubsCache) {
  ASSERT_THAT(Train(), Succeeds());
  const std::string snapshot = "hub/models--org--name/snapshots/0123";
  folder_.Write(snapshot + "/config.json", kModel);
  fs::create_directory_symlink(Path(snapshot), Path("link"));
  for (const std::string& folder : {snapshot, std::string("link")})
    EXPECT_THAT(Export(folder, {"--force"}), IsRefused("Hugging Face cache"));
  EXPECT_THAT(Train({Into(snapshot)}), IsRefused("Hugging Face cache"));
  EXPECT_THAT(*ListFolder(Path(snapshot)), ElementsAre("config.json"));
}

TEST_F(LostFiles, ARunNeverReplacesItsBase) {
  ASSERT_THAT(Train(), Succeeds());
  const std::string base = Weights("out");
  fs::create_directory_symlink(Path("out/model"), Path("link"));
  ASSERT_OK(CreateFolder(Path("links")));
  for (const std::string name : {"/config.json", "/model.safetensors"})
    fs::create_symlink(Path("out/model") + name, Path("links") + name);
  for (const char* model : {"out/model", "out/../out/model/", "link", "links"}) {
    EXPECT_THAT(Train({"--model.path=" + Path(model), "--start_over"}),
                IsRefused("the output would replace the input"));
  }
  EXPECT_TRUE(Weights("out") == base);
  EXPECT_THAT(Train({Into(".")}),
              Exits(2, AllOf(HasSubstr("replace the input"), Not(HasSubstr("--start_over")))));
}

TEST_F(LostFiles, StartingOverLeavesWhatALinkedModelPointsTo) {
  folder_.Write("theirs/config.json", "mine");
  ASSERT_OK(CreateFolder(Path("out")));
  fs::create_directory_symlink("../theirs", Path("out/model"));
  ASSERT_THAT(Train({"--start_over"}), Succeeds());
  EXPECT_EQ(ContentsOf(Path("theirs/config.json")), "mine");
  EXPECT_EQ(ContentsOf(Path("out/earlier-1/model/config.json")), "mine");
}

TEST_F(LostFiles, ACopiedCheckpointCostsNoRealOne) {
  ASSERT_THAT(Train({"--train.stop_after=2"}), Succeeds());
  Copy("out/checkpoints/step-2", "out/checkpoints/step-100");
  Copy("out/checkpoints/step-2", "out/checkpoints/step-1");
  folder_.Write("out/checkpoints/step-0/optimizer.pt", "another trainer's");
  EXPECT_THAT(Train({"--checkpoint.keep=1"}), Exits(0, HasSubstr("it was saved as step-2")));
  EXPECT_THAT(Checkpoints(), ElementsAre("damaged-step-100", "step-0", "step-1", "step-12"));
  ExpectUnbrokenBits({});
}

TEST_F(LostFiles, TheBestCheckpointIsSavedKeptAndNamed) {
  ASSERT_THAT(Train(Overfit() + Words{"--train.stop_after=7"}), Succeeds());
  EXPECT_THAT(Train(Overfit() + Words{"--parallel.dp=2", "--parallel.processes"}),
              Exits(0, HasSubstr("is that of " + Path("out/checkpoints/step-2"))));
  const std::vector<float> losses = Column("out", "valid_loss");
  ASSERT_EQ(*std::min_element(losses.begin() + 1, losses.end()), losses[1]);
  EXPECT_THAT(Checkpoints(), ElementsAre("step-12", "step-2"));
  EXPECT_EQ(Summary("best_step").integer(), 2);
  EXPECT_FLOAT_EQ(*Summary("best_valid_loss").number(), losses[1]);

  // Other data starts a new comparison, whose own former bests go.
  const Words longer = {Valid(), "--eval.every=2", "--checkpoint.keep=1", "--train.steps=18",
                        "--accept_changes"};
  ASSERT_THAT(Train(longer), Succeeds());
  EXPECT_EQ(*Summary("best_checkpoint").string(), "checkpoints/step-18");
  EXPECT_THAT(Checkpoints(), ElementsAre("step-18", "step-2"));

  ASSERT_THAT(Train(Overfit() + Words{"--checkpoint.keep_best=false", "--start_over"}), Succeeds());
  EXPECT_THAT(Checkpoints(), ElementsAre("step-12"));
}

TEST_F(LostFiles, TheModelSaysWhichStepItHolds) {
  const Words flat = {"--optim.schedule=constant"};
  ASSERT_THAT(Train(flat), Succeeds());
  EXPECT_THAT(Train(flat + Words{"--train.steps=20", "--train.max_minutes=1e-9"}),
              Exits(1, HasSubstr("still holds step 12")));
  EXPECT_EQ(Summary("step").integer(), 13);
  EXPECT_EQ(Summary("model_step").integer(), 12);
  EXPECT_EQ(NumberIn("out/model/weft-export.json", "step"), 12);
  // After starting over, the other run's model is not left to pass for this one's.
  ASSERT_THAT(Train({"--start_over", "--train.max_minutes=1e-9"}), Exits(1, ::testing::_));
  EXPECT_FALSE(PathExists(Path("out/model")));
}

TEST_F(LostFiles, ADamagedModelIsWrittenAgainButAnEditStays) {
  folder_.Write("model/generation_config.json", "{}");
  ASSERT_THAT(Train(), Succeeds());
  const std::string weights = Weights("out");
  folder_.Write("out/model/model.safetensors", weights.substr(0, weights.size() / 2));
  ASSERT_THAT(Train(), Succeeds());
  EXPECT_TRUE(Weights("out") == weights);
  FlipABit("out/model/model.safetensors");
  ASSERT_THAT(Train(), Succeeds());
  EXPECT_TRUE(Weights("out") == weights);
  folder_.Write("out/model/generation_config.json", "{");
  ASSERT_THAT(Train(), Succeeds());
  EXPECT_EQ(ContentsOf(Path("out/model/generation_config.json")), "{}");
  folder_.Write("out/model/generation_config.json", R"({"top_k": 5})");
  EXPECT_THAT(Train(), Exits(0, HasSubstr("nothing to do")));
}

TEST_F(LostFiles, OtherOutputsReplaceOnlyTheirOwnKind) {
  const std::string mine = folder_.Write("mine.bin", "my own");
  const Words tokenize = {"tokenize", "--model=" + Path("model"), Path("text.txt")};
  for (const auto& [command, flag] : {std::pair{tokenize, "--out="},
                                      {{"schedule", "1f1b"}, "--csv="},
                                      {{"schedule", "1f1b"}, "--svg="},
                                      {Command("plan", {}), "--html="}}) {
    EXPECT_THAT(RunWeft(command + Words{flag + mine}), IsRefused("cannot tell that it wrote it"));
    const std::string own = flag + Path(absl::StrCat("own", flag, ".bin"));
    for (int time = 0; time < 2; ++time) EXPECT_THAT(RunWeft(command + Words{own}), Succeeds());
  }
  EXPECT_EQ(ContentsOf(mine), "my own");
  ASSERT_THAT(RunWeft({"schedule", "1f1b", "--csv=" + Path("a.csv")}), Succeeds());
  EXPECT_THAT(RunWeft({"schedule", Path("a.csv"), "--csv=" + Path("a.csv")}),
              IsRefused("would replace the input"));
}

TEST_F(LostFiles, TokensOfAPrivateCorpusArePrivate) {
  std::string rows;
  while (rows.size() < 1 << 20) rows += "{\"text\": \"a secret\"}\n";
  const std::string corpus = folder_.Write("private.jsonl", rows);
  ASSERT_EQ(chmod(corpus.c_str(), 0600), 0);
  setenv("WEFT_CACHE", Path("cache").c_str(), /*replace=*/1);
  const Outcome outcome = RunWeft(Command("data", {"--data.train=" + corpus}));
  unsetenv("WEFT_CACHE");
  ASSERT_THAT(outcome, Succeeds());
  EXPECT_EQ(ModeOf(Path("cache/tokens")), 0700);
  const Words entries = *ListFolder(Path("cache/tokens"));
  ASSERT_EQ(entries.size(), 2);
  for (const std::string& name : entries) EXPECT_EQ(ModeOf(Path("cache/tokens/" + name)), 0600);
  ASSERT_THAT(RunWeft({"tokenize", "--model=" + Path("model"), corpus, "--out=" + Path("a.bin")}),
              Succeeds());
  EXPECT_EQ(ModeOf(Path("a.bin")), 0600);
}

}  // namespace
}  // namespace weft::trainer
