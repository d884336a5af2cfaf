#include "trainer/hub/resolve.h"

#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "autograd/base/status.h"
#include "trainer/hub/cache.h"
#include "trainer/hub/client.h"
#include "trainer/hub/names/hub_name.h"
#include "trainer/hub/snapshot.h"
#include "trainer/hub/snapshot_download.h"
#include "trainer/hub/url.h"
#include "trainer/models/folder/model_files.h"

namespace weft::trainer {
namespace {

namespace files = model_files;

// Chooses between what the hub has and what the cache has.
class HubModel {
 public:
  // `folder` is the one that was looked for first.
  HubModel(std::string folder, const HubName& name, ModelParts wanted, const HubSettings& settings)
      : folder_(std::move(folder)),
        name_(name),
        wants_weights_(wanted != ModelParts::kAllButWeights),
        needs_family_(wanted == ModelParts::kAll),
        settings_(settings),
        endpoint_(hub::WithoutSecrets(settings.endpoint)),
        cache_(settings.cache, name.repository),
        client_(settings, name.repository) {}

  absl::StatusOr<std::string> Resolve() {
    const absl::StatusOr<std::string> cached = FindInCache();
    if (settings_.offline) {
      if (cached.ok()) return UseCachedCopy(*cached);
      return NeitherFolderNorModel(cached.status().message(),
                                   ", and HF_HUB_OFFLINE forbids a download", OtherCopyHint());
    }
    const absl::StatusOr<hub::RemoteFile> config = LookUpConfig(/*retry=*/!cached.ok());
    const absl::Status status = config.ok() ? Download(*config) : config.status();
    if (status.ok()) return cache_.Snapshot(config->commit);
    // After a failed download, a cached copy may lack the very tokenizer that could not be fetched.
    if (cached.ok() && (!config.ok() || !hub::MayLackTokenizer(cache_, *cached))) {
      *settings_.log << absl::StrCat("warning: using the cached copy of ", name_.repository,
                                     ", commit ", *cached, ", since at ", endpoint_, ": ",
                                     status.message(), "\n");
      return UseCachedCopy(*cached);
    }
    return config.ok() ? WithContext(status, name_.repository) : ExplainFailedLookUp(status);
  }

 private:
  // A snapshot holds only the files that some program has asked for. If one without its weights
  // were accepted, training would silently start from random ones.
  bool HasWantedParts(std::string_view commit) const {
    return cache_.Has(commit, files::kConfig) &&
           (!wants_weights_ || hub::HasLoadableWeights(cache_, commit));
  }

  // Returns a commit whose cached snapshot can be used without the hub.
  absl::StatusOr<std::string> FindInCache() const {
    const std::optional<std::string> latest = cache_.CommitOf(name_.revision);
    const bool latest_serves = latest && HasWantedParts(*latest);
    if (latest_serves && !hub::MayLackTokenizer(cache_, *latest)) return *latest;
    // huggingface_hub moves a branch's ref as soon as it has asked for any one file.
    const std::optional<std::string> complete = cache_.CompleteCommitOf(name_.revision);
    if (complete && HasWantedParts(*complete)) return *complete;
    if (latest_serves) return *latest;
    if (!latest || !cache_.Has(*latest, files::kConfig))
      return absl::NotFoundError(absl::StrCat("it is not in the cache ", settings_.cache));
    return absl::NotFoundError(
        absl::StrCat("its copy in ", cache_.Snapshot(*latest), " lacks the weights"));
  }

  // Mentions another cached copy. Its branch is unknown, so only the user can decide to use it.
  std::string OtherCopyHint() const {
    for (const std::string& commit : cache_.Commits()) {
      if (HasWantedParts(commit))
        return absl::StrCat("; the cache does have ", name_.repository, "@", commit);
    }
    return "";
  }

  std::string UseCachedCopy(const std::string& commit) const {
    if (const auto latest = cache_.CommitOf(name_.revision); latest && *latest != commit) {
      *settings_.log << absl::StrCat("warning: the cache has only a part of ", name_.repository,
                                     " at commit ", *latest, ", so using commit ", commit, "\n");
    }
    // A run on tokens needs no tokenizer, so this is no error.
    if (hub::MayLackTokenizer(cache_, commit)) {
      *settings_.log << absl::StrCat("warning: the cached copy of ", name_.repository,
                                     " has no tokenizer\n");
    }
    return cache_.Snapshot(commit);
  }

  absl::StatusOr<hub::RemoteFile> LookUpConfig(bool retry) {
    // A commit never changes, so there is nothing to ask.
    if (IsCommit(name_.revision) && cache_.Has(name_.revision, files::kConfig))
      return hub::RemoteFile{.name = files::kConfig, .commit = name_.revision};
    absl::StatusOr<hub::RemoteFile> config = client_.LookUp(name_.revision, files::kConfig, retry);
    if (!config.ok() || config->exists()) return config;
    return absl::NotFoundError(absl::StrCat("there is no such model with a ", files::kConfig));
  }

  absl::Status Download(const hub::RemoteFile& config) {
    WEFT_RETURN_IF_ERROR(hub::DownloadSnapshot(name_.repository, config, wants_weights_,
                                               needs_family_, settings_, cache_, client_));
    // Offline, every program uses the snapshot that the ref names. So the ref is updated last, and
    // never from a snapshot with weights to one without.
    const bool is_complete = wants_weights_ || hub::HasLoadableWeights(cache_, config.commit);
    const std::optional<std::string> previous = cache_.CommitOf(name_.revision);
    if (is_complete) cache_.NoteCompleteCommit(name_.revision, config.commit);
    if (is_complete || !previous || !hub::HasAnyWeights(cache_, *previous))
      cache_.NoteCommit(name_.revision, config.commit);
    return absl::OkStatus();
  }

  template <typename... Parts>
  absl::Status NeitherFolderNorModel(const Parts&... cause) const {
    return absl::NotFoundError(absl::StrCat(folder_, ": no such model folder; and as the hub name ",
                                            name_.repository, ", ", cause...));
  }

  absl::Status ExplainFailedLookUp(const absl::Status& status) const {
    if (absl::IsNotFound(status))
      return NeitherFolderNorModel("at ", endpoint_, ": ", status.message());
    std::string message = absl::StrCat("cannot fetch ", name_.repository, " from ", endpoint_, ": ",
                                       status.message(), OtherCopyHint());
    if (absl::IsUnavailable(status) && client_.has_reached_server())
      return absl::UnavailableError(message);
    // Without a network, a mistyped folder ends here too.
    absl::StrAppend(&message, "; if a folder was meant, ", folder_, " does not exist");
    return absl::IsPermissionDenied(status) ? absl::InvalidArgumentError(message)
                                            : absl::NotFoundError(message);
  }

  std::string folder_;
  const HubName& name_;
  bool wants_weights_;
  bool needs_family_;
  const HubSettings& settings_;
  std::string endpoint_;  // For messages.
  hub::Cache cache_;
  hub::Client client_;
};

}  // namespace

absl::StatusOr<std::string> ResolveModel(std::string_view name_or_path, ModelParts wanted,
                                         std::string_view base, const HubSettings& settings) {
  std::string folder = ResolvePath(name_or_path, base);
  if (PathExists(folder)) return folder;
  const std::optional<HubName> name = ParseHubName(name_or_path);
  if (name) return HubModel(folder, *name, wanted, settings).Resolve();
  return absl::NotFoundError(absl::StrCat(
      folder, R"(: no such model folder, and not a hub name such as "gpt2" or "org/name")"));
}

absl::StatusOr<ModelFolder> OpenModel(std::string_view name_or_path, ModelParts wanted,
                                      std::string_view base) {
  WEFT_ASSIGN_OR_RETURN(const std::string folder, ResolveModel(name_or_path, wanted, base));
  return ModelFolder::Open(folder, /*ignore_weights=*/wanted == ModelParts::kAllButWeights);
}

}  // namespace weft::trainer
