#include "trainer/hub/resolve.h"

#include <cstdlib>
#include <filesystem>
#include <map>
#include <string>
#include <thread>
#include <vector>

#include "absl/strings/str_cat.h"
#include "autograd/testing/status_matchers.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "trainer/hub/digest.h"
#include "trainer/hub/names/hub_name.h"
#include "trainer/io/text.h"
#include "trainer/models/folder/model_export.h"
#include "trainer/testing/hub_fixture.h"
#include "trainer/testing/mock_hub.h"
#include "trainer/testing/scratch_files.h"

namespace weft::trainer::hub_testing {
namespace {

using hub::MockHub;
using ::testing::AllOf;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::Field;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;
using ::testing::SizeIs;
using enum MockHub::Fault;

TEST(HubName, IsToldFromAPath) {
  EXPECT_EQ(ParseHubName("gpt2")->revision, "main");
  EXPECT_EQ(ParseHubName("Org/a-1.5_b@refs/pr/3")->repository, "Org/a-1.5_b");
  EXPECT_EQ(ParseHubName("Org/a-1.5_b@refs/pr/3")->revision, "refs/pr/3");
  for (const char* path : {"", "./gpt2", "/gpt2", "gpt2/", "~/m", "a/b/c", "../m", "my model",
                           "a--b", "modèle", "gpt2@", "gpt2@../x", "gpt2@/x", "@main"}) {
    EXPECT_FALSE(ParseHubName(path)) << path;
  }
}

TEST_F(Hub, HashesAsGitAndSha256sumDo) {
  ASSERT_OK_AND_ASSIGN(const InputFile file, InputFile::Open(folder_.Write("f", "abc")));
  EXPECT_EQ(*DigestOf(file, hub::DigestKind::kGitBlob), "f2ba8f84ab5c1bce84a7b441cb1959cfc7093b7f");
  EXPECT_EQ(*DigestOf(file, hub::DigestKind::kSha256),
            "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
}

TEST_F(Hub, FillsTheStandardCacheOnce) {
  const std::string commit =
      Publish({{"tokenizer.json", "abc"}, {"README.md", "x"}, {"merges.txt", ""}});
  ASSERT_OK_AND_ASSIGN(const std::string snapshot, Resolve());
  EXPECT_EQ(snapshot, Cached("snapshots/" + commit));
  EXPECT_THAT(*ListFolder(snapshot),
              ElementsAre("config.json", "merges.txt", "model.safetensors", "tokenizer.json"));
  EXPECT_EQ(std::filesystem::read_symlink(snapshot + "/tokenizer.json"),
            "../../blobs/f2ba8f84ab5c1bce84a7b441cb1959cfc7093b7f");
  EXPECT_EQ(WeightsIn(snapshot), kWeights);
  EXPECT_EQ(*ReadText(Cached("refs/main")), commit);
  EXPECT_THAT(*ListFolder(Cached("blobs")), SizeIs(4));
  hub_.TakeRequests("");
  EXPECT_EQ(*Resolve(), snapshot);
  EXPECT_THAT(hub_.TakeRequests("HEAD"), SizeIs(1));
  EXPECT_EQ(*Resolve("org/model@" + commit), snapshot);
  EXPECT_THAT(hub_.TakeRequests("HEAD"), IsEmpty());
  EXPECT_EQ(log_.str(), "");
}

TEST_F(Hub, FollowsBranchesAndRenames) {
  Publish();
  Publish({{"model.safetensors", "proposed"}}, "refs/pr/1");
  EXPECT_EQ(WeightsIn(Resolve("model")), kWeights);
  EXPECT_EQ(WeightsIn(Resolve("org/model@refs/pr/1")), "proposed");
  EXPECT_EQ(WeightsIn(Resolve()), kWeights);
  Publish({{"model.safetensors", "newer"}});
  EXPECT_EQ(WeightsIn(Resolve()), "newer");
  EXPECT_THAT(Resolve("org/model@v9"), FailsWith("has no revision v9"));
}

TEST_F(Hub, AFolderWinsAndAMistakeNamesBoth) {
  Publish();
  folder_.Write("org/model/config.json", kConfig);
  EXPECT_EQ(*Resolve(), folder_.Path("org/model"));
  EXPECT_THAT(Resolve("./org/modle"),
              FailsWith("org/modle: no such model folder, and not a hub name"));
  EXPECT_THAT(hub_.TakeRequests("HEAD"), IsEmpty());
  EXPECT_THAT(Resolve("org/modle"),
              AllOf(FailsWith(folder_.Path("org/modle: no such model folder")),
                    FailsWith("hub name org/modle"), FailsWith("no such model (HTTP 401)")));
  hub_.Stop();
  EXPECT_THAT(Resolve("org/modle"), AllOf(FailsWith("cannot fetch org/modle"), FailsWith("connect"),
                                          FailsWith(folder_.Path("org/modle does not exist")),
                                          Not(FailsWith("no such model"))));
  EXPECT_TRUE(absl::IsNotFound(Resolve("org/modle").status()));
  EXPECT_FALSE(PathExists(folder_.Path("home")));
}

TEST_F(Hub, ACopyWithoutWeightsIsNeverTakenForTheModel) {
  Publish();
  ASSERT_OK(Resolve("org/model", ModelParts::kAllButWeights));
  EXPECT_THAT(hub_.TakeRequests("HEAD", "safetensors"), IsEmpty());
  setenv("HF_HUB_OFFLINE", "1", 1);
  EXPECT_OK(Resolve("org/model", ModelParts::kAllButWeights));
  EXPECT_THAT(Resolve(), FailsWith("lacks the weights, and HF_HUB_OFFLINE forbids"));
  EXPECT_THAT(Resolve("org/other"), FailsWith("is not in the cache"));
  EXPECT_THAT(hub_.TakeRequests("HEAD"), IsEmpty());
  unsetenv("HF_HUB_OFFLINE");
  hub_.Stop();
  EXPECT_FALSE(Resolve().ok());
}

TEST_F(Hub, TheCacheServesWhenTheHubDoesNot) {
  const std::string commit = Publish();
  ASSERT_OK(Resolve());
  Publish({{"model.safetensors", "newer"}});
  hub_.Inject(std::deque(6, kBusy));
  EXPECT_EQ(WeightsIn(Resolve()), kWeights);
  EXPECT_THAT(log_.str(),
              AllOf(HasSubstr("using the cached copy of org/model"), HasSubstr("HTTP 503")));
  hub_.Stop();
  ASSERT_OK(RemovePath(Cached("snapshots/" + commit + "/tokenizer.json")));
  EXPECT_EQ(WeightsIn(Resolve()), kWeights);
  EXPECT_THAT(log_.str(), HasSubstr("has no tokenizer"));
}

TEST_F(Hub, RetriesAndResumes) {
  Publish();
  hub_.Inject({kBusy, kCutInHalf, kBusy, kCutInHalf});
  EXPECT_EQ(WeightsIn(Resolve()), kWeights);
  EXPECT_THAT(TakeOffsets(), ElementsAre(0, 0, 8, 8, 12));

  Publish({{"model.safetensors", "other weights"}});
  hub_.Inject({kCutInHalf, kIgnoresRange});
  EXPECT_EQ(WeightsIn(Resolve()), "other weights");
  EXPECT_THAT(TakeOffsets(), ElementsAre(0, 7));
}

TEST_F(Hub, ALaterRunGoesOnFromAFailedOne) {
  Publish();
  hub_.Inject({kCutInHalf, kBusy, kBusy, kBusy, kBusy, kBusy});
  EXPECT_THAT(
      Resolve(),
      FailsWith("org/model: cannot download model.safetensors: the server answers HTTP 503"));
  TakeOffsets();
  EXPECT_EQ(WeightsIn(Resolve()), kWeights);
  EXPECT_THAT(TakeOffsets(), ElementsAre(8));
}

TEST_F(Hub, NeverKeepsADamagedFile) {
  Publish();
  hub_.Inject({kWrongByte, kWrongByte, kTooLong, kTooLong, kWrongByte});
  EXPECT_THAT(Resolve(), FailsWith("arrived damaged"));
  EXPECT_THAT(Resolve(), FailsWith("more than the 16 bytes"));
  EXPECT_THAT(*ListFolder(Cached("blobs")), SizeIs(2));
  EXPECT_EQ(WeightsIn(Resolve()), kWeights);
}

TEST_F(Hub, TheTokenGoesToTheEndpointAlone) {
  Publish();
  hub_.Gate("hf_secret");
  EXPECT_THAT(Resolve(), AllOf(FailsWith("gated: accept its terms"), FailsWith("set HF_TOKEN")));
  folder_.Write("home/token", "\xEF\xBB\xBFhf_secret\r\n");
  setenv("HF_TOKEN", "hf_wrong", 1);
  EXPECT_THAT(Resolve(), AllOf(FailsWith("token in use"), Not(FailsWith("hf_wrong"))));
  unsetenv("HF_TOKEN");
  EXPECT_EQ(WeightsIn(Resolve("model")), kWeights);
  EXPECT_THAT(hub_.TakeRequests("GET", "/stored/"),
              AllOf(SizeIs(1), Each(Field(&MockHub::Request::token, ""))));
}

TEST_F(Hub, FetchesShardsButNothingOutsideTheModel) {
  const auto publish = [&](std::string_view second) {
    hub_.Publish(
        {{"config.json", kConfig},
         {"1.safetensors", "one"},
         {"more/part 2.safetensors", "two"},
         {"model.safetensors.index.json",
          absl::StrCat(R"({"weight_map": {"a": "1.safetensors", "b": ")", second, "\"}}")}});
  };
  for (const char* escape : {"../../../x", "/tmp/x", "a/../../x"}) {
    publish(escape);
    EXPECT_THAT(Resolve(), FailsWith("is not a file within the model"));
  }
  publish("3.safetensors");
  EXPECT_THAT(Resolve(), FailsWith("has no 3.safetensors"));
  publish("more/part 2.safetensors");
  ASSERT_OK_AND_ASSIGN(const std::string snapshot, Resolve());
  EXPECT_EQ(ReadText(snapshot + "/more/part 2.safetensors").value_or(""), "two");
  setenv("HF_HUB_OFFLINE", "yes", 1);
  EXPECT_OK(Resolve());
  ASSERT_OK(RemovePath(std::filesystem::canonical(snapshot + "/1.safetensors")));
  EXPECT_THAT(Resolve(), FailsWith("lacks the weights"));
}

TEST_F(Hub, RefusesATagThatIsAPath) {
  Publish();
  for (const char* etag : {"../../x", "a/b", ".."}) {
    hub_.OverrideEtags(etag);
    EXPECT_THAT(Resolve(), FailsWith("no proper commit, ETag and size"));
  }
  EXPECT_FALSE(PathExists(folder_.Path("home")));
}

TEST_F(Hub, RefusesWhatItCannotUseBeforeFetchingWeights) {
  Publish({{"config.json", R"({"model_type": "bert"})"}});
  EXPECT_THAT(Resolve(), FailsWith(R"(org/model: config.json: model_type = "bert")"));
  hub_.Publish({{"config.json", kConfig}, {"pytorch_model.bin", "x"}});
  EXPECT_THAT(Resolve(), FailsWith("cannot load its pytorch_model.bin"));
  EXPECT_THAT(TakeOffsets(), IsEmpty());
  hub_.Publish({{"config.json", kConfig}});
  EXPECT_FALSE(OpenModel("org/model", ModelParts::kAll, folder_.path()).value().has_weights());
}

TEST_F(Hub, GivesAProgramTheFilesOfAnyFamily) {
  Publish({{"config.json", R"({"model_type": "bert"})"}});
  EXPECT_OK(Resolve("org/model", ModelParts::kAllButWeights));
  EXPECT_EQ(WeightsIn(Resolve("org/model", ModelParts::kAllOfAnyFamily)), kWeights);
}

TEST_F(Hub, ManyRanksDownloadOnce) {
  Publish();
  std::vector<std::thread> ranks(6);
  for (std::thread& rank : ranks)
    rank = std::thread([&] { EXPECT_EQ(WeightsIn(Resolve()), kWeights); });
  for (std::thread& rank : ranks) rank.join();
  EXPECT_THAT(TakeOffsets(), ElementsAre(0));
}

TEST_F(Hub, ShowsProgressInPlainLines) {
  Publish({{"model.safetensors", std::string(4 << 20, 'w')}});
  setenv("HF_HUB_CACHE", folder_.Path("elsewhere").c_str(), 1);
  EXPECT_THAT(Resolve().value_or(""), HasSubstr("elsewhere/models--org--model"));
  EXPECT_THAT(log_.str(), AllOf(HasSubstr("downloading org/model/model.safetensors: 100% of 4"),
                                Not(HasSubstr("\r"))));
}

TEST_F(Hub, AnExportHasCopiesOfWhatTheSnapshotLinksTo) {
  const MockHub::Files companions = {{"additional_chat_templates/tools.jinja", "{{ tools }}"},
                                     {"chat_template.jinja", "{{ messages }}"},
                                     {"generation_config.json", R"({"top_k": 5})"},
                                     {"tokenizer_config.json", R"({"eos_token": "."})"}};
  Publish(companions);
  ASSERT_OK_AND_ASSIGN(const ModelFolder source,
                       OpenModel("org/model", ModelParts::kAllButWeights, folder_.path()));
  ASSERT_OK(WriteModelFolder(*ExportedFiles(source), {folder_.Path("out")}, {},
                             [](const NamedShape&, int64_t) { return std::vector<float>(); }));
  ASSERT_OK(RemovePath(folder_.Path("home")));
  for (const auto& [name, contents] : companions)
    EXPECT_EQ(ReadText(folder_.Path("out/" + name)).value_or(""), contents);
}

}  // namespace
}  // namespace weft::trainer::hub_testing
