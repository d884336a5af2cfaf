#include "trainer/hub/snapshot_download.h"

#include <algorithm>
#include <array>
#include <set>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "autograd/base/status.h"
#include "trainer/hub/hub_name.h"
#include "trainer/hub/progress.h"
#include "trainer/hub/snapshot.h"
#include "trainer/io/json.h"
#include "trainer/io/path.h"
#include "trainer/models/folder/model_config.h"
#include "trainer/models/folder/model_files.h"

namespace weft::hub {

namespace files = model_files;

absl::Status SnapshotDownload::FetchAllButWeights(const RemoteFile& config) {
  if (!cache_.Has(commit_, config.name)) WEFT_RETURN_IF_ERROR(Store(config));
  // Check the config now, rather than after downloading gigabytes of a model that cannot be used.
  WEFT_ASSIGN_OR_RETURN(const Json json,
                        ReadJsonObject(JoinPath(cache_.Snapshot(commit_), config.name)));
  WEFT_RETURN_IF_ERROR(WithContext(ParseModelConfig(json).status(), config.name));

  // The vocabulary comes last, so that a snapshot which has one has its settings too.
  std::vector<std::string> names(files::kSettings.begin(), files::kSettings.end());
  names.insert(names.end(), files::kVocabularies.begin(), files::kVocabularies.end());
  WEFT_RETURN_IF_ERROR(Fetch(names));
  return cache_.Has(commit_, files::kChatTemplate) ? FetchMoreChatTemplates() : absl::OkStatus();
}

absl::Status SnapshotDownload::FetchMoreChatTemplates() {
  if (cache_.IsKnownAbsent(commit_, files::kMoreChatTemplates)) return absl::OkStatus();
  WEFT_RETURN_IF_ERROR(LoadListing());
  if (!listing_) return absl::OkStatus();
  std::vector<std::string> names = *listing_;
  std::erase_if(names, [](const std::string& name) {
    return FolderOf(name) != files::kMoreChatTemplates || !IsSafeRelativePath(name);
  });
  if (names.empty()) cache_.NoteAbsent(commit_, files::kMoreChatTemplates);
  return Fetch(names);
}

absl::Status SnapshotDownload::FetchWeights() {
  if (HasLoadableWeights(cache_, commit_)) return absl::OkStatus();
  WEFT_RETURN_IF_ERROR(Fetch(std::array<std::string, 1>{files::kWeights}));
  if (cache_.Has(commit_, files::kWeights)) return absl::OkStatus();
  WEFT_RETURN_IF_ERROR(Fetch(std::array<std::string, 1>{files::kWeightsIndex}));
  if (!cache_.Has(commit_, files::kWeightsIndex)) return CheckHasNoWeights();
  WEFT_ASSIGN_OR_RETURN(const std::set<std::string> shards, ShardsOf(cache_, commit_));
  for (const std::string& shard : shards) {
    WEFT_RETURN_IF_ERROR(Fetch({&shard, 1}));
    if (!cache_.Has(commit_, shard))
      return InvalidArgument("has no ", shard, ", though ", files::kWeightsIndex, " lists it");
  }
  return absl::OkStatus();
}

absl::Status SnapshotDownload::CheckHasNoWeights() {
  WEFT_RETURN_IF_ERROR(LoadListing());
  std::string other;
  if (listing_) {
    const auto found = std::ranges::find_if(*listing_, [](const std::string& name) {
      return files::MatchesAny(name, files::kOtherWeights);
    });
    if (found == listing_->end()) return absl::OkStatus();
    other = absl::StrCat(", and Weft cannot load its ", *found);
  }
  return InvalidArgument("has no ", files::kWeights, " or ", files::kWeightsIndex, other,
                         R"(; set model.init = "random" to start without weights)");
}

absl::Status SnapshotDownload::Fetch(std::span<const std::string> names) {
  std::vector<RemoteFile> found;
  std::vector<std::string> unconfirmed;
  for (const std::string& name : names) {
    if (cache_.Has(commit_, name) || cache_.IsKnownAbsent(commit_, name)) continue;
    absl::StatusOr<RemoteFile> file = client_.LookUp(commit_, name);
    WEFT_RETURN_IF_ERROR(WithContext(file.status(), absl::StrCat("cannot download ", name)));
    if (file->exists()) {
      found.push_back(*std::move(file));
    } else if (file->is_confirmed_absent) {
      cache_.NoteAbsent(commit_, name);
    } else {
      unconfirmed.push_back(name);
    }
  }
  const bool confirms_others = std::ranges::any_of(
      names, [&](const std::string& name) { return cache_.IsKnownAbsent(commit_, name); });
  if (!unconfirmed.empty()) WEFT_RETURN_IF_ERROR(ConfirmAbsent(unconfirmed, confirms_others));
  for (const RemoteFile& file : found) WEFT_RETURN_IF_ERROR(Store(file));
  return absl::OkStatus();
}

absl::Status SnapshotDownload::ConfirmAbsent(std::span<const std::string> names,
                                             bool server_confirms_others) {
  const auto failure = [](std::string_view name, std::string_view detail) {
    return absl::UnavailableError(
        absl::StrCat("cannot download ", name, ": the server answers HTTP 404, ", detail,
                     "; try again, or set HF_ENDPOINT to another server"));
  };
  WEFT_RETURN_IF_ERROR(LoadListing());
  for (const std::string& name : names) {
    if (listing_) {
      if (std::ranges::count(*listing_, name) > 0) return failure(name, "though the model has it");
      cache_.NoteAbsent(commit_, name);
    } else if (server_confirms_others || name == files::kTokenizer ||
               name == files::kTokenizerConfig) {
      return failure(name, "but does not say that the model lacks it");
    }
  }
  // This server has no other way to say that a file is absent, and every model lacks some optional
  // files. So warn, and carry on.
  if (!listing_) {
    *settings_.log << absl::StrCat("warning: ", repository_, ": the server has no ",
                                   absl::StrJoin(names, ", "),
                                   ", and does not list the model's files\n");
  }
  return absl::OkStatus();
}

absl::Status SnapshotDownload::LoadListing() {
  if (std::exchange(has_asked_for_listing_, true)) return absl::OkStatus();
  WEFT_ASSIGN_OR_RETURN(listing_, client_.ListFiles(commit_));
  return absl::OkStatus();
}

absl::Status SnapshotDownload::Store(const RemoteFile& file) {
  DownloadProgress progress(settings_, JoinPath(repository_, file.name), file.size);
  WEFT_ASSIGN_OR_RETURN(const Descriptor lock,
                        cache_.Lock(file.etag, [&] { progress.WaitingForAnother(); }));
  if (const std::string blob = cache_.Blob(file.etag); !IsWholeCopy(blob, file)) {
    WEFT_RETURN_IF_ERROR(
        client_.Download(file, blob, [&](int64_t bytes) { progress.Reached(bytes); }));
  }
  return cache_.Link(commit_, file.name, file.etag);
}

}  // namespace weft::hub
