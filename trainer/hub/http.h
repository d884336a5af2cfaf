// Single HTTP requests, over libcurl.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace weft::trainer::hub {

struct HttpResponse {
  std::string_view Header(const std::string& lower_case_name) const;  // Empty if absent.
  std::optional<int64_t> Count(const std::string& lower_case_name) const;
  bool succeeded() const { return status >= 200 && status < 300; }
  // How long the server asks us to wait before the next request, by its RateLimit header or else
  // its Retry-After. Zero if it does not say.
  absl::Duration RequestedDelay() const;

  int status = 0;
  std::map<std::string, std::string> headers;
  std::string origin;    // Of the host that answered.
  std::string redirect;  // A whole URL, or empty.
};

struct HttpRequest {
  std::string url;
  std::string bearer_token;
  int64_t first_byte = 0;
  absl::Duration timeout;  // The longest silence allowed. The whole transfer may take longer.
  // Called with each piece of a successful response's body; an error ends the request. Unset for
  // HEAD.
  std::function<absl::Status(const HttpResponse&, std::string_view piece)> receive;
};

// Keeps connections open between requests. Honours the usual variables for proxies and
// certificates.
class HttpClient {
 public:
  // Follows no redirect. Fails with kUnavailable where trying again may help.
  absl::StatusOr<HttpResponse> Send(const HttpRequest& request);

 private:
  std::shared_ptr<void> handle_;  // Made at the first request.
};

}  // namespace weft::trainer::hub
