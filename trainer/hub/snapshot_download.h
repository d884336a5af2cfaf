// Fetching the files of one commit of a model into the cache.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "trainer/hub/cache.h"
#include "trainer/hub/client.h"
#include "trainer/hub/settings.h"

namespace weft::hub {

// Asks only for what the snapshot lacks.
class SnapshotDownload {
 public:
  SnapshotDownload(std::string repository, std::string commit, const HubSettings& settings,
                   const Cache& cache, Client& client)
      : repository_(std::move(repository)),
        commit_(std::move(commit)),
        settings_(settings),
        cache_(cache),
        client_(client) {}

  absl::Status FetchAllButWeights(const RemoteFile& config);
  absl::Status FetchWeights();

 private:
  // Fetches those of `names` that the model has.
  absl::Status Fetch(std::span<const std::string> names);
  absl::Status FetchMoreChatTemplates();
  absl::Status CheckHasNoWeights();
  // Decides whether the model really lacks the files for which the server gave a bare 404.
  absl::Status ConfirmAbsent(std::span<const std::string> names, bool server_confirms_others);
  absl::Status LoadListing();
  absl::Status Store(const RemoteFile& file);

  std::string repository_;
  std::string commit_;
  const HubSettings& settings_;
  const Cache& cache_;
  Client& client_;
  bool has_asked_for_listing_ = false;
  std::optional<std::vector<std::string>> listing_;  // Not every mirror lists a model's files.
};

}  // namespace weft::hub
