// The hub's protocol, for one repository.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "trainer/hub/http.h"
#include "trainer/hub/settings.h"

namespace weft::trainer::hub {

// What the hub says of a file. The names in it are safe to use in paths.
struct RemoteFile {
  bool exists() const { return !etag.empty(); }

  std::string name;
  std::string commit;
  std::string etag;  // As a rule, a hash of the contents.
  int64_t size = 0;
  // Set if the hub's error code says that the model has no such file. A mirror's bare 404 is not
  // proof.
  bool is_confirmed_absent = false;
};

// Whether there is a file at `path`, of the size that the hub gives.
bool IsWholeCopy(const std::string& path, const RemoteFile& file);

// Retries transient failures, such as a lost connection or a busy server, and in the end gives
// kUnavailable. The token is sent only to the endpoint, never to a host that it redirects to.
class Client {
 public:
  Client(const HubSettings& settings, std::string repository)
      : settings_(settings), repository_(std::move(repository)) {}

  absl::StatusOr<RemoteFile> LookUp(std::string_view revision, std::string_view file,
                                    bool retry = true);
  // The model's files, or nothing if the server cannot list them.
  absl::StatusOr<std::optional<std::vector<std::string>>> ListFiles(std::string_view commit);

  // Resumes any partial download, and creates `path` only once the file is complete, verified and
  // synced. Calls `progress` with the number of bytes so far.
  absl::Status Download(const RemoteFile& file, const std::string& path,
                        absl::FunctionRef<void(int64_t)> progress);

  // Whether any request has had a response, of whatever status.
  bool has_reached_server() const { return has_reached_server_; }

 private:
  std::string UrlOf(std::string_view revision, std::string_view file) const;
  absl::StatusOr<HttpResponse> Follow(HttpRequest request);
  absl::Status Refusal(const HttpResponse& response, std::string_view revision) const;
  // Repeats `attempt` while it gives kUnavailable. An attempt that sets `advanced` resets the
  // count.
  absl::Status Retry(absl::FunctionRef<absl::Status(bool& advanced)> attempt);
  absl::Status Complete(const RemoteFile& file, const std::string& partial,
                        absl::FunctionRef<void(int64_t)> progress);

  const HubSettings& settings_;
  std::string repository_;
  HttpClient http_;
  bool has_reached_server_ = false;
  absl::Duration requested_delay_;  // By the last response.
};

}  // namespace weft::trainer::hub
