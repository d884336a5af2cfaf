#include "trainer/hub/rate_limit.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "absl/time/clock.h"

namespace weft::hub {
namespace {

constexpr absl::Duration kLongestDelay = absl::Minutes(5);  // The hub's rate limits last this long.

// The header lists quotas, each with the requests that remain and the seconds until it is reset:
//   "api";r=20;t=100, "resolvers";r=0;t=7
std::optional<absl::Duration> TimeUntilReset(std::string_view header) {
  const std::string quotas = absl::StrReplaceAll(header, {{" ", ""}, {"\t", ""}});
  std::optional<absl::Duration> longest;
  for (const std::string_view quota : absl::StrSplit(quotas, ',')) {
    bool is_used_up = false;
    int64_t seconds = -1;
    for (std::string_view field : absl::StrSplit(quota, ';')) {
      if (field == "r=0") is_used_up = true;
      if (absl::ConsumePrefix(&field, "t=") && !absl::SimpleAtoi(field, &seconds)) seconds = -1;
    }
    if (is_used_up && seconds >= 0)
      longest = std::max(longest, std::optional(absl::Seconds(seconds)));
  }
  return longest;
}

// It is a number of seconds, or a date.
std::optional<absl::Duration> RetryAfter(const HttpResponse& response) {
  if (const std::optional<int64_t> seconds = response.Count("retry-after"))
    return absl::Seconds(*seconds);
  absl::Time date;
  if (!absl::ParseTime("%a, %d %b %Y %H:%M:%S GMT", response.Header("retry-after"), &date, nullptr))
    return std::nullopt;
  return absl::Ceil(date - absl::Now(), absl::Seconds(1));
}

}  // namespace

absl::Duration RequestedDelay(const HttpResponse& response) {
  // The hub puts RateLimit on every response, so it explains only a 429.
  std::optional<absl::Duration> delay;
  if (response.status == 429) delay = TimeUntilReset(response.Header("ratelimit"));
  if (!delay) delay = RetryAfter(response);
  if (!delay) return absl::ZeroDuration();
  // The server rounds down to whole seconds.
  return std::clamp(*delay, absl::ZeroDuration(), kLongestDelay) + absl::Seconds(1);
}

}  // namespace weft::hub
