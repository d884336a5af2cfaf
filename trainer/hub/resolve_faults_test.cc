// Fetching a model while its branch moves, the server misbehaves, or a URL holds a secret.
#include <cstdlib>
#include <filesystem>
#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "trainer/testing/hub_fixture.h"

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
using enum ModelParts;

constexpr const char* kListing = "/api/models/";

TEST_F(Hub, TheRefStaysOnTheCompleteCopyUntilANewerOneIsComplete) {
  const std::string first = Publish();
  ASSERT_OK(Resolve());
  const std::string second = Publish({{"model.safetensors", "newer"}});
  EXPECT_EQ(Resolve("org/model", kAllButWeights).value_or(""), Cached("snapshots/" + second));
  hub_.AnswerWith("/stored/", {503}, 6);
  ASSERT_OK(Resolve());
  EXPECT_EQ(*ReadText(Cached("refs/main")), first);
  setenv("HF_HUB_OFFLINE", "1", 1);
  EXPECT_EQ(WeightsIn(Resolve()), kWeights);
  unsetenv("HF_HUB_OFFLINE");
  EXPECT_EQ(WeightsIn(Resolve()), "newer");
  EXPECT_EQ(*ReadText(Cached("refs/main")), second);
}

TEST_F(Hub, TheRefStaysOnWeightsThatOnlyAnotherProgramReads) {
  Publish();
  ASSERT_OK(Resolve("org/model", kAllButWeights));
  const std::string second = Publish();
  ASSERT_OK(Resolve("org/model", kAllButWeights));
  EXPECT_EQ(*ReadText(Cached("refs/main")), second);
  folder_.Write(Cached("snapshots/" + second + "/onnx/model.onnx"), "x");
  Publish();
  ASSERT_OK(Resolve("org/model", kAllButWeights));
  EXPECT_EQ(*ReadText(Cached("refs/main")), second);
}

TEST_F(Hub, TheCompleteCopyServesAfterAnotherProgramMovedTheRef) {
  const std::string first = Publish();
  ASSERT_OK(Resolve());
  const std::string second = Publish();
  folder_.Write(Cached("snapshots/" + second + "/config.json"), kConfig);
  folder_.Write(Cached("refs/main"), second);
  setenv("HF_HUB_OFFLINE", "1", 1);
  for (const ModelParts wanted : {kAll, kAllButWeights})
    EXPECT_EQ(Resolve("org/model", wanted).value_or(""), Cached("snapshots/" + first));
  EXPECT_THAT(log_.str(), HasSubstr("using commit " + first));
  ASSERT_OK(RemovePath(Cached(".complete_refs")));
  EXPECT_THAT(Resolve(), FailsWith("the cache does have org/model@" + first));
}

TEST_F(Hub, WaitsForAsLongAsARateLimitLasts) {
  Publish({{"chat_template.jinja", ""}, {"additional_chat_templates/tools.jinja", "tools"}});
  hub_.AnswerWith("main/config.json", {429, "RateLimit: \"resolvers\";r=0;t=7\r\n"}, 4);
  hub_.AnswerWith("merges.txt", {503, "RateLimit: \"api\";r=0;t=99\r\nRetry-After: 2\r\n"}, 1);
  hub_.AnswerWith("vocab.json", {429, "Retry-After: Fri, 01 Jan 2100 00:00:00 GMT\r\n"}, 1);
  hub_.AnswerWith(kListing, {429, "ratelimit: \"a\"; r=0; t=30\r\nratelimit: \"b\";r=5;t=99\r\n"},
                  2);
  hub_.AnswerWith("/stored/", {429, "RateLimit: \"api\";r=5;t=99\r\nRetry-After: 4\r\n"}, 1);
  ASSERT_OK_AND_ASSIGN(const std::string snapshot, Resolve());
  EXPECT_THAT(waits_, ElementsAre(8, 8, 8, 8, 3, 301, 31, 31, 5));
  EXPECT_THAT(log_.str(), HasSubstr("rate limit has been reached; trying again in 8s"));
  EXPECT_TRUE(PathExists(snapshot + "/additional_chat_templates/tools.jinja"));
}

TEST_F(Hub, AnOutageIsNotAMissingModel) {
  hub_.Publish({{"config.json", kConfig}});
  for (const char* part : {"config.json", "tokenizer.json", kListing}) {
    for (const int status : {429, 500, 503}) {
      hub_.AnswerWith(part, {status}, 6);
      const absl::Status failure = Resolve().status();
      EXPECT_TRUE(absl::IsUnavailable(failure)) << failure;
      EXPECT_THAT(failure, AllOf(FailsWith(absl::StrCat("HTTP ", status)),
                                 Not(FailsWith("no such")), Not(FailsWith("has no"))));
    }
  }
}

TEST_F(Hub, ARefusalIsNotAMissingModel) {
  hub_.AnswerWith("config.json", {403}, 1);
  EXPECT_THAT(Resolve(), AllOf(FailsWith("access is refused"), Not(FailsWith("no such"))));
  hub_.AnswerWith("config.json",
                  {401, "X-Error-Message: Invalid credentials in Authorization header\r\n"}, 1);
  EXPECT_THAT(Resolve(), FailsWith("the token in use is not valid"));
}

TEST_F(Hub, ARefusalByTheStorageHostIsRetriedWithANewLink) {
  for (const int status : {401, 403, 404}) {
    Publish({{"model.safetensors", absl::StrCat(status)}});
    hub_.AnswerWith("/stored/", {status}, 2);
    EXPECT_EQ(WeightsIn(Resolve()), absl::StrCat(status));
    EXPECT_THAT(hub_.TakeRequests("GET", "model.safetensors"), SizeIs(3));
  }
  const std::string commit = Publish();
  hub_.AnswerWith("/stored/", {403});
  EXPECT_THAT(Resolve("org/model@" + commit),
              FailsWith("to which the hub redirects, answers HTTP 403"));
}

TEST_F(Hub, ABare404ForAFileThatTheModelHasIsAnError) {
  for (const bool lists : {true, false}) {
    if (!lists) hub_.AnswerWith(kListing, {404});
    for (const char* file : {"tokenizer.json", "added_tokens.json", "special_tokens_map.json"}) {
      const std::string commit = Publish({{file, "{}"}});
      const std::string name = "org/model@" + commit;
      hub_.AnswerWith(file, {404, "X-Repo-Commit: " + commit + "\r\n"}, 2);
      // The second time, the cache has a part of the model to fall back on.
      for (int run = 0; run < 2; ++run)
        EXPECT_THAT(Resolve(name, kAllButWeights), FailsWith(absl::StrCat("download ", file)));
      EXPECT_TRUE(PathExists(JoinPath(Resolve(name).value_or(""), file))) << file;
    }
  }
}

TEST_F(Hub, AMirrorThatGivesBare404sForAbsentFilesServes) {
  hub_.ActAsMirror();
  Publish();
  EXPECT_EQ(WeightsIn(Resolve()), kWeights);
  EXPECT_EQ(log_.str(), "");

  hub_.AnswerWith(kListing, {404});
  const std::string whole = Publish({{"tokenizer_config.json", "{}"}});
  EXPECT_EQ(Resolve().value_or(""), Cached("snapshots/" + whole));
  EXPECT_FALSE(PathExists(Cached(".no_exist/" + whole)));
  const std::string bare =
      hub_.Publish({{"config.json", kConfig}, {"tokenizer_config.json", "{}"}});
  EXPECT_THAT(Resolve("org/model@" + bare), FailsWith("cannot download tokenizer.json"));
}

TEST_F(Hub, FilesWithOneTagOfAMirrorsOwnAreKeptApart) {
  Publish({{"tokenizer.json", "one"}, {"model.safetensors", "two"}});
  hub_.OverrideEtags("5f3a-3");
  EXPECT_EQ(WeightsIn(Resolve()), "two");
}

TEST_F(Hub, ABlobThatWasCutOffIsFetchedAgain) {
  Publish();
  ASSERT_OK_AND_ASSIGN(const std::string snapshot, Resolve());
  std::filesystem::resize_file(snapshot + "/model.safetensors", 3);
  Publish();
  EXPECT_EQ(WeightsIn(Resolve()), kWeights);
}

TEST_F(Hub, AnotherCommitThanTheOneNamedIsRefused) {
  const std::string other(40, 'a');
  hub_.AnswerWith("config.json", {200, "ETag: \"x\"\r\nX-Repo-Commit: " + other + "\r\n"});
  EXPECT_THAT(Resolve("org/model@" + Publish()), FailsWith("of commit " + other));
}

TEST_F(Hub, APasswordIsSentToTheEndpointAndNeverShown) {
  const auto with_password = [&](std::string_view password) {
    return absl::StrReplaceAll(hub_.endpoint(), {{"//", absl::StrCat("//me:", password, "@")}});
  };
  const auto keeps_secret = AllOf(FailsWith(""), Not(FailsWith("sesame")));
  setenv("HF_ENDPOINT", with_password("sesame").c_str(), 1);
  EXPECT_THAT(Resolve("org/other"), AllOf(keeps_secret, FailsWith("http://***@127.0.0.1")));
  Publish();
  hub_.TakeRequests("");
  hub_.AnswerWith("/renamed/resolve/main/", {307, "Location: " + hub_.endpoint() +
                                                      "/org/model/resolve/main/config.json\r\n"});
  EXPECT_THAT(Resolve("org/renamed"), keeps_secret);
  EXPECT_THAT(hub_.TakeRequests("HEAD"),
              Each(Field(&MockHub::Request::basic_credentials, "bWU6c2VzYW1l")));
  ASSERT_OK(Resolve());
  EXPECT_THAT(hub_.TakeRequests("GET", "/stored/"),
              ElementsAre(Field(&MockHub::Request::basic_credentials, IsEmpty())));
  hub_.Gate("token");
  ASSERT_OK(Resolve());
  EXPECT_THAT(log_.str(), AllOf(HasSubstr("gated"), Not(HasSubstr("sesame"))));

  for (const std::string& malformed :
       {with_password("open/sesame"), with_password("sesame?x"), with_password("sesame#x"),
        with_password("sesame").substr(7), "s" + with_password("sesame")}) {
    setenv("HF_ENDPOINT", malformed.c_str(), 1);
    EXPECT_THAT(Resolve("org/other"), keeps_secret) << malformed;
  }
}

TEST_F(Hub, NeitherAProxysPasswordNorASignatureIsShown) {
  const auto keeps_secret = AllOf(FailsWith(""), Not(FailsWith("sesame")));
  hub_.AnswerWith("config.json", {302, "Location: ftp://127.0.0.1/file?Signature=sesame\r\n"});
  EXPECT_THAT(Resolve(), AllOf(keeps_secret, FailsWith("ftp://127.0.0.1/file")));
  setenv("no_proxy", "none.invalid", 1);
  for (const char* proxy : {"http://me:sesame@127.0.0.1:port", "what://me:sesame@127.0.0.1"}) {
    setenv("http_proxy", proxy, 1);
    EXPECT_THAT(Resolve(), AllOf(keeps_secret, FailsWith("proxy")));
  }
  unsetenv("http_proxy");
}

}  // namespace
}  // namespace weft::trainer::hub_testing
