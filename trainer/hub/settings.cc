#include "trainer/hub/settings.h"

#include <unistd.h>

#include <algorithm>
#include <initializer_list>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "trainer/hub/names/hub_cache_path.h"
#include "trainer/io/environment.h"
#include "trainer/io/path.h"
#include "trainer/io/text.h"

namespace weft::trainer {
namespace {

bool IsOn(std::initializer_list<const char*> names) {
  const std::string value = absl::AsciiStrToLower(FirstVariable(names));
  return value == "1" || value == "on" || value == "yes" || value == "true";
}

absl::Duration Timeout(const char* name, absl::Duration fallback) {
  double seconds = 0;
  if (!absl::SimpleAtod(FirstVariable({name}), &seconds) || !(seconds > 0)) return fallback;
  return absl::Seconds(std::clamp(seconds, 1.0, 3600.0));
}

std::string Token() {
  if (IsOn({"HF_HUB_DISABLE_IMPLICIT_TOKEN"})) return "";
  std::string token = FirstVariable({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"});
  if (absl::StripAsciiWhitespace(token).empty()) {
    const std::string path = FirstVariable({"HF_TOKEN_PATH"}, JoinPath(HubHomeFolder(), "token"));
    token = ReadText(ResolvePath(path)).value_or("");
  }
  std::erase_if(token, [](char c) { return !absl::ascii_isgraph(c); });  // It goes into a header.
  return token;
}

}  // namespace

HubSettings HubSettings::FromEnvironment() {
  HubSettings settings = {.endpoint = FirstVariable({"HF_ENDPOINT"}, "https://huggingface.co"),
                          .cache = HubCacheFolder(),
                          .token = Token(),
                          .offline = IsOn({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"}),
                          .shows_progress = !IsOn({"HF_HUB_DISABLE_PROGRESS_BARS"}),
                          .log_is_terminal = isatty(STDERR_FILENO) == 1};
  while (settings.endpoint.ends_with('/')) settings.endpoint.pop_back();
  settings.lookup_timeout = Timeout("HF_HUB_ETAG_TIMEOUT", settings.lookup_timeout);
  settings.download_timeout = Timeout("HF_HUB_DOWNLOAD_TIMEOUT", settings.download_timeout);
  return settings;
}

}  // namespace weft::trainer
