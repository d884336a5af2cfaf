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

namespace weft::hub {

// What the hub says of a file. The names in it are safe to use in paths.
struct RemoteFile {
  bool exists() const { return !etag.empty(); }

  std::string name;
  std::string commit;
  std::string etag;  // As a rule, a hash of the contents.
  int64_t size = 0;
  // The hub says so when a model lacks a file. A mirror's bare 404 may only mean that it does.
  bool is_confirmed_absent = false;
};

// Whether there is a file at `path`, of the size that the hub gives.
bool IsWholeCopy(const std::string& path, const RemoteFile& file);

// What may pass, such as a lost connection or a busy server, is tried again, and in the end is
// kUnavailable. The token goes to the endpoint alone, wherever that redirects to.
class Client {
 public:
  Client(const HubSettings& settings, std::string repository)
      : settings_(settings), repository_(std::move(repository)) {}

  absl::StatusOr<RemoteFile> LookUp(std::string_view revision, std::string_view file,
                                    bool retry = true);
  // Returns nothing if the server has no such service.
  absl::StatusOr<std::optional<std::vector<std::string>>> ListFiles(std::string_view commit);

  // Goes on from what an earlier download left, and makes `path` only once the file is whole,
  // checked and on disk. Tells `progress` how many bytes are there.
  absl::Status Download(const RemoteFile& file, const std::string& path,
                        absl::FunctionRef<void(int64_t)> progress);

  // Whether any request has had a response, of whatever status.
  bool has_reached_server() const { return has_reached_server_; }

 private:
  std::string UrlOf(std::string_view revision, std::string_view file) const;
  absl::StatusOr<HttpResponse> Follow(HttpRequest request);
  absl::Status Refusal(const HttpResponse& response, std::string_view revision) const;
  // Repeats `attempt` while it is kUnavailable. One that sets `advanced` starts the count anew.
  absl::Status Retry(absl::FunctionRef<absl::Status(bool& advanced)> attempt);
  absl::Status Complete(const RemoteFile& file, const std::string& partial,
                        absl::FunctionRef<void(int64_t)> progress);

  const HubSettings& settings_;
  std::string repository_;
  HttpClient http_;
  bool has_reached_server_ = false;
  absl::Duration requested_delay_;  // By the last response.
};

}  // namespace weft::hub
