#include "trainer/hub/http.h"

#include <unistd.h>

#include <algorithm>
#include <array>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "autograd/base/status.h"
#include "trainer/hub/libraries.h"
#include "trainer/hub/url.h"
#include "trainer/io/environment.h"

namespace weft::trainer::hub {
namespace {

using CurlNumber = long;  // NOLINT(google-runtime-int): what libcurl's variadic functions take.

struct Transfer {
  const HttpRequest& request;
  HttpResponse response;
  absl::Status status;
};

size_t OnHeader(char* bytes, size_t /*one*/, size_t size, Transfer* transfer) {
  const std::string_view line(bytes, size);
  if (line.starts_with("HTTP/")) {  // A proxy's answer, or an interim one, may have come before.
    transfer->response = {};
    if (!absl::SimpleAtoi(line.substr(line.find(' ') + 1, 3), &transfer->response.status)) return 0;
  } else if (const size_t colon = line.find(':'); colon != std::string_view::npos) {
    const std::string name = absl::AsciiStrToLower(line.substr(0, colon));
    const std::string_view value = absl::StripAsciiWhitespace(line.substr(colon + 1));
    std::string& stored = transfer->response.headers[name];
    // RateLimit is a list, which may be spread over several header lines.
    stored = name == "ratelimit" ? absl::StrCat(stored, ",", value) : std::string(value);
  }
  return size;
}

size_t OnBody(char* bytes, size_t /*one*/, size_t size, Transfer* transfer) {
  if (transfer->response.succeeded())
    transfer->status = transfer->request.receive(transfer->response, {bytes, size});
  return transfer->status.ok() ? size : 0;
}

// libcurl itself knows only the path that it was built with, which need not be the system's.
std::string CertificateBundle() {
  std::string named = FirstVariable({"SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"});
  if (!named.empty()) return named;
  for (const char* path : {"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt",
                           "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"}) {
    if (access(path, R_OK) == 0) return path;
  }
  return "";
}

bool ProxyHasPassword() {
  return std::ranges::any_of(
      std::array{"http_proxy", "https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY"},
      [](const char* name) { return absl::StrContains(FirstVariable({name}), '@'); });
}

// libcurl's detailed messages quote a malformed URL or proxy, whole or in part. So where either has
// a password, only its fixed text for the error is safe to show.
std::string DescribeFailure(std::string_view url, const char* detailed, const char* fixed) {
  if (ProxyHasPassword()) return absl::StrCat(fixed, " (a proxy is set in the environment)");
  return absl::StrContains(url, '@') || *detailed == '\0' ? fixed : detailed;
}

absl::Status CurlError(CURLcode code, std::string_view message) {
  switch (code) {
    case CURLE_PEER_FAILED_VERIFICATION:
    case CURLE_SSL_CACERT_BADFILE:
      return absl::FailedPreconditionError(
          absl::StrCat(message, "; SSL_CERT_FILE may name the certificates to trust"));
    case CURLE_URL_MALFORMAT:
    case CURLE_UNSUPPORTED_PROTOCOL:
      return InvalidArgument(message);
    default:
      return absl::UnavailableError(message);
  }
}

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

std::string_view HttpResponse::Header(const std::string& lower_case_name) const {
  const auto found = headers.find(lower_case_name);
  return found == headers.end() ? std::string_view() : found->second;
}

std::optional<int64_t> HttpResponse::Count(const std::string& lower_case_name) const {
  int64_t count = 0;
  if (!absl::SimpleAtoi(Header(lower_case_name), &count) || count < 0) return std::nullopt;
  return count;
}

absl::Duration HttpResponse::RequestedDelay() const {
  // The hub puts RateLimit on every response, so it explains only a 429.
  std::optional<absl::Duration> delay;
  if (status == 429) delay = TimeUntilReset(Header("ratelimit"));
  if (!delay) delay = RetryAfter(*this);
  if (!delay) return absl::ZeroDuration();
  // The server rounds down to whole seconds.
  return std::clamp(*delay, absl::ZeroDuration(), kLongestDelay) + absl::Seconds(1);
}

absl::StatusOr<HttpResponse> HttpClient::Send(const HttpRequest& request) {
  if (!absl::StartsWithIgnoreCase(request.url, "https://") &&
      !absl::StartsWithIgnoreCase(request.url, "http://")) {
    return InvalidArgument(WithoutSecrets(request.url), " does not start with https:// or http://");
  }
  WEFT_ASSIGN_OR_RETURN(const CurlLibrary curl, LoadForDownload<CurlLibrary>());
  static const bool kStarted = curl.global_init(CURL_GLOBAL_DEFAULT) == CURLE_OK;
  if (kStarted && handle_ == nullptr) handle_.reset(curl.init(), curl.cleanup);
  if (handle_ == nullptr) return absl::InternalError("libcurl cannot start");
  curl.reset(handle_.get());
  const auto set = [&](CURLoption option, auto value) {
    curl.set_option(handle_.get(), option, value);
  };

  // Sizes and ranges are those of the file itself only if it is not compressed on the way.
  const std::unique_ptr<curl_slist, decltype(curl.free_list)> headers(
      curl.append_to_list(nullptr, "Accept-Encoding: identity"), curl.free_list);
  if (!request.bearer_token.empty())
    curl.append_to_list(headers.get(), ("Authorization: Bearer " + request.bearer_token).c_str());
  if (request.first_byte > 0) set(CURLOPT_RANGE, absl::StrCat(request.first_byte, "-").c_str());
  set(CURLOPT_URL, request.url.c_str());
  set(CURLOPT_HTTPHEADER, headers.get());
  set(CURLOPT_USERAGENT, "weft");
  set(CURLOPT_NOBODY, CurlNumber{request.receive ? 0 : 1});
  set(CURLOPT_NOSIGNAL, CurlNumber{1});
  set(CURLOPT_BUFFERSIZE, CurlNumber{512} << 10);

  const CurlNumber seconds = std::max<int64_t>(absl::ToInt64Seconds(request.timeout), 1);
  set(CURLOPT_CONNECTTIMEOUT, seconds);
  set(CURLOPT_LOW_SPEED_LIMIT, CurlNumber{1});
  set(CURLOPT_LOW_SPEED_TIME, seconds);
  const std::string bundle = CertificateBundle();
  if (!bundle.empty()) set(CURLOPT_CAINFO, bundle.c_str());
  const std::string folder = FirstVariable({"SSL_CERT_DIR"});
  if (!folder.empty()) set(CURLOPT_CAPATH, folder.c_str());

  Transfer transfer = {request};
  std::array<char, CURL_ERROR_SIZE> error{};
  set(CURLOPT_HEADERFUNCTION, OnHeader);
  set(CURLOPT_HEADERDATA, &transfer);
  set(CURLOPT_WRITEFUNCTION, OnBody);
  set(CURLOPT_WRITEDATA, &transfer);
  set(CURLOPT_ERRORBUFFER, error.data());
  const CURLcode code = curl.perform(handle_.get());
  set(CURLOPT_ERRORBUFFER, static_cast<char*>(nullptr));
  WEFT_RETURN_IF_ERROR(transfer.status);
  if (code != CURLE_OK)
    return CurlError(code, DescribeFailure(request.url, error.data(), curl.error_string(code)));

  const char* redirect = nullptr;
  curl.get_info(handle_.get(), CURLINFO_REDIRECT_URL, &redirect);
  if (redirect != nullptr) transfer.response.redirect = redirect;
  transfer.response.origin = OriginOf(request.url);
  return transfer.response;
}

}  // namespace weft::trainer::hub
