// How the commands find and read a model.
#include <cstdlib>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "trainer/testing/mock_hub.h"
#include "trainer/testing/run_weft.h"
#include "trainer/testing/scratch_files.h"

namespace weft::trainer {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::SizeIs;

class Loading : public ::testing::Test {
 protected:
  Loading() {
    for (const char* name : {"HF_HUB_OFFLINE", "HF_HUB_CACHE", "HF_TOKEN"}) unsetenv(name);
    setenv("HF_ENDPOINT", hub_.endpoint().c_str(), 1);
    setenv("HF_HOME", folder_.Path("home").c_str(), 1);
    setenv("no_proxy", "127.0.0.1", 1);
    hub_.Publish({{"config.json", config_}, {"model.safetensors", weights_}});
    folder_.Write("rows.jsonl", ContentsOf(OraclePath("llama_masked", "train.jsonl")));
    folder_.Write("run.toml",
                  "model.path = 'org/model'\ndata.train = 'rows.jsonl'\n"
                  "train = {steps = 1, seq_len = 16, threads = 1}\n");
  }

  // Each run has a folder of its own.
  Outcome Run(const std::string& command, std::vector<std::string> flags = {}) {
    output_ = folder_.Path(absl::StrCat("run-", ++runs_));
    flags.insert(flags.begin(), {command, folder_.Path("run.toml"), "--output.dir=" + output_});
    return RunWeft(flags);
  }

  // Every logit has left its mark on these.
  std::string TrainedWeights(const std::vector<std::string>& flags = {}) {
    const Outcome outcome = Run("train", flags);
    EXPECT_EQ(outcome.exit_status, 0) << outcome.err;
    return ContentsOf(output_ + "/model/model.safetensors");
  }

  // Puts the model beside the run file, with these fields in place of its rotary settings.
  void WriteLocalModel(std::string_view rotary) const {
    folder_.Write("org/model/model.safetensors", weights_);
    folder_.Write("org/model/config.json",
                  absl::StrReplaceAll(
                      config_, {{R"("rope_parameters")", absl::StrCat(rotary, R"(, "unused")")}}));
  }

  const std::string config_ = ContentsOf(OraclePath("llama_masked", "model/config.json"));
  const std::string weights_ = ContentsOf(OraclePath("llama_masked", "model/model.safetensors"));
  ScratchFolder folder_;
  hub::MockHub hub_{folder_.path()};
  std::string output_;
  int runs_ = 0;
};

TEST_F(Loading, AHubNameTrainsLikeTheFolder) {
  EXPECT_EQ(Run("plan").exit_status, 0);
  const std::string from_random = TrainedWeights({"--model.init=random"});
  EXPECT_THAT(hub_.TakeRequests("HEAD", "safetensors"), IsEmpty());
  const std::string from_hub = TrainedWeights();
  EXPECT_THAT(hub_.TakeRequests("GET", "/stored/"), SizeIs(1));
  EXPECT_TRUE(from_hub != from_random);
  EXPECT_THAT(RunWeft({"download", "org/model"}).out, HasSubstr("/models--org--model/snapshots/"));
  EXPECT_EQ(RunWeft({"sample", "--model=org/model", "--ids=1", "--max_tokens=1"}).exit_status, 0);

  hub_.TakeRequests("");
  WriteLocalModel(R"("rope_theta": 10000)");
  EXPECT_TRUE(TrainedWeights() == from_hub);
  EXPECT_THAT(hub_.TakeRequests("HEAD"), IsEmpty());
}

TEST_F(Loading, CommandsThatFetchNoWeightsLeaveTheCompleteCopyInUse) {
  const std::string before = TrainedWeights();
  hub_.Publish({{"config.json", config_}, {"model.safetensors", "newer"}});
  EXPECT_EQ(Run("plan").exit_status, 0);
  EXPECT_EQ(Run("train", {"--model.init=random"}).exit_status, 0);
  EXPECT_EQ(RunWeft({"download", "org/model", "--no_weights"}).exit_status, 0);
  setenv("HF_HUB_OFFLINE", "1", 1);
  EXPECT_TRUE(TrainedWeights() == before);
}

TEST_F(Loading, AMistypedFolderIsBadInputThatNamesBothTries) {
  folder_.Write("run.toml", "model.path = 'modle'\ndata.train = 'rows.jsonl'");
  const Outcome outcome = Run("train");
  EXPECT_EQ(outcome.exit_status, 2);
  EXPECT_THAT(outcome.err, AllOf(HasSubstr(folder_.Path("modle: no such model folder")),
                                 HasSubstr("hub name modle")));
}

TEST_F(Loading, ARotaryBaseMeansTheSameInEitherPlace) {
  WriteLocalModel(R"("rope_theta": 500000)");
  const std::string at_top = TrainedWeights();
  WriteLocalModel(R"("rope_parameters": {"rope_theta": 500000.0, "rope_type": "default"})");
  EXPECT_TRUE(TrainedWeights() == at_top);
  WriteLocalModel(R"("rope_scaling": null)");
  EXPECT_TRUE(TrainedWeights() != at_top);

  WriteLocalModel(R"("rope_parameters": {"rope_theta": 500000.0, "rope_type": "spiral"})");
  const Outcome outcome = Run("train");
  EXPECT_EQ(outcome.exit_status, 2);
  EXPECT_THAT(outcome.err, HasSubstr(R"(rope_parameters.rope_type = "spiral")"));
}

}  // namespace
}  // namespace weft::trainer
