// Fetching the files of one commit of a model into the cache.
#pragma once

#include <string>

#include "absl/status/status.h"
#include "trainer/hub/cache.h"
#include "trainer/hub/client.h"
#include "trainer/hub/settings.h"

namespace weft::trainer::hub {

// `config` is the model's config.json, and gives the commit. Asks only for what the snapshot lacks.
// With `needs_family`, it first fails unless the model is of a built-in family.
absl::Status DownloadSnapshot(const std::string& repository, const RemoteFile& config,
                              bool with_weights, bool needs_family, const HubSettings& settings,
                              const Cache& cache, Client& client);

}  // namespace weft::trainer::hub
