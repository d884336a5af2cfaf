// A mock hub and an empty cache, for tests.
#pragma once

#include <cstdlib>
#include <sstream>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "autograd/testing/status_matchers.h"
#include "gtest/gtest.h"
#include "trainer/hub/resolve.h"
#include "trainer/io/text.h"
#include "trainer/testing/mock_hub.h"
#include "trainer/testing/scratch_files.h"

namespace weft::trainer::hub_testing {

inline constexpr const char* kConfig = R"({"model_type": "gpt2"})";
inline constexpr const char* kWeights = "0123456789abcdef";

class Hub : public ::testing::Test {
 protected:
  Hub() {
    for (const char* name : {"HF_HUB_OFFLINE", "HF_HUB_CACHE", "HF_TOKEN", "HF_TOKEN_PATH"})
      unsetenv(name);
    setenv("HF_ENDPOINT", (hub_.endpoint() + "/").c_str(), 1);
    setenv("HF_HOME", folder_.Path("home").c_str(), 1);
    setenv("no_proxy", "127.0.0.1", 1);
  }

  // A model with these files too, or with others in their place.
  std::string Publish(hub::MockHub::Files files = {}, const std::string& revision = "main") {
    files.insert(
        {{"config.json", kConfig}, {"tokenizer.json", "{}"}, {"model.safetensors", kWeights}});
    return hub_.Publish(files, revision);
  }

  absl::StatusOr<std::string> Resolve(std::string_view name = "org/model",
                                      ModelParts wanted = ModelParts::kAll) {
    HubSettings settings = HubSettings::FromEnvironment();
    settings.first_retry_delay = absl::ZeroDuration();
    settings.sleep = [this](absl::Duration delay) {
      if (delay > absl::ZeroDuration()) waits_.push_back(absl::ToInt64Seconds(delay));
    };
    settings.log = &log_;
    settings.log_is_terminal = false;
    return ResolveModel(name, wanted, folder_.path(), settings);
  }

  std::string Cached(std::string_view path) const {
    return folder_.Path(absl::StrCat("home/hub/models--org--model/", path));
  }

  static std::string WeightsIn(const absl::StatusOr<std::string>& snapshot) {
    EXPECT_OK(snapshot);
    return ReadText(JoinPath(snapshot.value_or("none"), "model.safetensors")).value_or("none");
  }

  std::vector<int64_t> TakeOffsets() {
    std::vector<int64_t> offsets;
    for (const hub::MockHub::Request& request : hub_.TakeRequests("GET", "/stored/"))
      offsets.push_back(request.first_byte);
    return offsets;
  }

  ScratchFolder folder_;
  hub::MockHub hub_{folder_.path()};
  std::ostringstream log_;
  std::vector<int64_t> waits_;  // In seconds.
};

}  // namespace weft::trainer::hub_testing
