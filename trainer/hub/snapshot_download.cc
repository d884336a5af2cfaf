#include "trainer/hub/snapshot_download.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>
#include <optional>
#include <set>
#include <span>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "autograd/base/status.h"
#include "autograd/base/types.h"
#include "trainer/hub/names/hub_name.h"
#include "trainer/hub/snapshot.h"
#include "trainer/io/json.h"
#include "trainer/io/path.h"
#include "trainer/models/folder/model_config.h"
#include "trainer/models/folder/model_files.h"

namespace weft::trainer::hub {
namespace {

namespace files = model_files;

// Shows a download's progress: one line that is redrawn on a terminal, or a few plain lines
// elsewhere. Prints nothing for small files.
class DownloadProgress {
 public:
  DownloadProgress(const HubSettings& settings, std::string name, int64_t size)
      : settings_(settings),
        name_(std::move(name)),
        size_(size),
        is_shown_(settings.shows_progress && size >= int64_t{4} << 20) {}

  DownloadProgress(const DownloadProgress&) = delete;
  DownloadProgress& operator=(const DownloadProgress&) = delete;

  ~DownloadProgress() {
    if (first_bytes_ >= 0 && settings_.log_is_terminal) *settings_.log << '\n';
  }

  void WaitingForAnother() const {
    if (is_shown_)
      *settings_.log << absl::StrCat("waiting for another process to download ", name_, "\n");
  }

  void Reached(int64_t bytes) {
    const Clock::time_point now = Clock::now();
    if (!is_shown_ || (now < next_line_ && bytes < size_)) return;
    std::string line = absl::StrFormat(
        "downloading %s: %.0f%% of %s", name_,
        100 * static_cast<double>(bytes) / static_cast<double>(size_), BytesToString(size_));
    if (first_bytes_ < 0) {
      first_bytes_ = bytes;
      start_ = now;
    } else if (bytes > first_bytes_ && now > start_) {
      const double rate = static_cast<double>(bytes - first_bytes_) /
                          std::chrono::duration<double>(now - start_).count();
      absl::StrAppend(&line, ", ", BytesToString(static_cast<int64_t>(rate)), "/s");
      if (bytes < size_)
        absl::StrAppendFormat(&line, ", %.0f s left", static_cast<double>(size_ - bytes) / rate);
    }
    const bool redraws = settings_.log_is_terminal;
    *settings_.log << (redraws ? absl::StrCat("\r", line, "\x1b[K") : line + "\n") << std::flush;
    next_line_ = now + std::chrono::milliseconds(redraws ? 100 : 10'000);
  }

 private:
  using Clock = std::chrono::steady_clock;

  const HubSettings& settings_;
  std::string name_;
  int64_t size_;
  bool is_shown_;
  int64_t first_bytes_ = -1;  // At the first report.
  Clock::time_point start_;
  Clock::time_point next_line_;
};

class SnapshotDownload {
 public:
  SnapshotDownload(std::string repository, std::string commit, const HubSettings& settings,
                   const Cache& cache, Client& client)
      : repository_(std::move(repository)),
        commit_(std::move(commit)),
        settings_(settings),
        cache_(cache),
        client_(client) {}

  absl::Status FetchAllButWeights(const RemoteFile& config, bool needs_family) {
    if (!cache_.Has(commit_, config.name)) WEFT_RETURN_IF_ERROR(Store(config));
    // Check the config now, rather than after downloading gigabytes of a model that cannot be used.
    WEFT_ASSIGN_OR_RETURN(const Json json,
                          ReadJsonObject(JoinPath(cache_.Snapshot(commit_), config.name)));
    if (needs_family)
      WEFT_RETURN_IF_ERROR(WithContext(ParseModelConfig(json).status(), config.name));

    // The vocabulary comes last, so that a snapshot which has one has its settings too.
    std::vector<std::string> names(files::kSettings.begin(), files::kSettings.end());
    names.insert(names.end(), files::kVocabularies.begin(), files::kVocabularies.end());
    WEFT_RETURN_IF_ERROR(Fetch(names));
    return cache_.Has(commit_, files::kChatTemplate) ? FetchMoreChatTemplates() : absl::OkStatus();
  }

  absl::Status FetchWeights() {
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

 private:
  absl::Status FetchMoreChatTemplates() {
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

  absl::Status CheckHasNoWeights() {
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

  // Fetches those of `names` that the model has.
  absl::Status Fetch(std::span<const std::string> names) {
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

  // Decides whether the model really lacks the files for which the server gave a bare 404.
  absl::Status ConfirmAbsent(std::span<const std::string> names, bool server_confirms_others) {
    const auto failure = [](std::string_view name, std::string_view detail) {
      return absl::UnavailableError(
          absl::StrCat("cannot download ", name, ": the server answers HTTP 404, ", detail,
                       "; try again, or set HF_ENDPOINT to another server"));
    };
    WEFT_RETURN_IF_ERROR(LoadListing());
    for (const std::string& name : names) {
      if (listing_) {
        if (std::ranges::count(*listing_, name) > 0)
          return failure(name, "though the model has it");
        cache_.NoteAbsent(commit_, name);
      } else if (server_confirms_others || name == files::kTokenizer ||
                 name == files::kTokenizerConfig) {
        return failure(name, "but does not say that the model lacks it");
      }
    }
    // This server has no other way to say that a file is absent, and every model lacks some
    // optional files. So warn, and carry on.
    if (!listing_) {
      *settings_.log << absl::StrCat("warning: ", repository_, ": the server has no ",
                                     absl::StrJoin(names, ", "),
                                     ", and does not list the model's files\n");
    }
    return absl::OkStatus();
  }

  absl::Status LoadListing() {
    if (std::exchange(has_asked_for_listing_, true)) return absl::OkStatus();
    WEFT_ASSIGN_OR_RETURN(listing_, client_.ListFiles(commit_));
    return absl::OkStatus();
  }

  absl::Status Store(const RemoteFile& file) {
    DownloadProgress progress(settings_, JoinPath(repository_, file.name), file.size);
    WEFT_ASSIGN_OR_RETURN(const Descriptor lock,
                          cache_.Lock(file.etag, [&] { progress.WaitingForAnother(); }));
    if (const std::string blob = cache_.Blob(file.etag); !IsWholeCopy(blob, file)) {
      WEFT_RETURN_IF_ERROR(
          client_.Download(file, blob, [&](int64_t bytes) { progress.Reached(bytes); }));
    }
    return cache_.Link(commit_, file.name, file.etag);
  }

  std::string repository_;
  std::string commit_;
  const HubSettings& settings_;
  const Cache& cache_;
  Client& client_;
  bool has_asked_for_listing_ = false;
  std::optional<std::vector<std::string>> listing_;  // Not every mirror lists a model's files.
};

}  // namespace

absl::Status DownloadSnapshot(const std::string& repository, const RemoteFile& config,
                              bool with_weights, bool needs_family, const HubSettings& settings,
                              const Cache& cache, Client& client) {
  SnapshotDownload download(repository, config.commit, settings, cache, client);
  WEFT_RETURN_IF_ERROR(download.FetchAllButWeights(config, needs_family));
  return with_weights ? download.FetchWeights() : absl::OkStatus();
}

}  // namespace weft::trainer::hub
