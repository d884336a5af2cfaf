#include "trainer/hub/snapshot.h"

#include <algorithm>
#include <filesystem>
#include <system_error>

#include "autograd/base/status.h"
#include "trainer/hub/names/hub_cache_path.h"
#include "trainer/hub/names/hub_name.h"
#include "trainer/io/json.h"
#include "trainer/io/path.h"
#include "trainer/models/folder/model_files.h"

namespace weft::trainer::hub {

namespace files = model_files;

absl::StatusOr<std::set<std::string>> ShardsOf(const Cache& cache, std::string_view commit) {
  const std::string path = JoinPath(cache.Snapshot(commit), files::kWeightsIndex);
  WEFT_ASSIGN_OR_RETURN(const Json index, ReadJsonObject(path));
  const Json::Object* map = FieldOf(index, "weight_map").object();
  if (map == nullptr) return InvalidArgument(path, ": has no weight_map object");
  std::set<std::string> shards;
  for (const auto& [tensor, file] : *map) {
    if (file.string() == nullptr || !IsSafeRelativePath(*file.string()))
      return InvalidArgument(path, ": ", file.Brief(), " is not a file within the model");
    shards.insert(*file.string());
  }
  return shards;
}

bool HasLoadableWeights(const Cache& cache, std::string_view commit) {
  const auto has = [&](std::string_view file) { return cache.Has(commit, file); };
  if (has(files::kWeights)) return true;
  const absl::StatusOr<std::set<std::string>> shards = ShardsOf(cache, commit);
  return shards.ok() && std::ranges::all_of(*shards, has);
}

bool HasAnyWeights(const Cache& cache, std::string_view commit) {
  std::error_code error;
  for (std::filesystem::recursive_directory_iterator entry(cache.Snapshot(commit), error), end;
       !error && entry != end; entry.increment(error)) {
    if (files::MatchesAny(entry->path().filename(), files::kOtherWeights)) return true;
  }
  return false;
}

bool MayLackTokenizer(const Cache& cache, std::string_view commit) {
  const auto has = [&](std::string_view file) { return cache.Has(commit, file); };
  return std::ranges::none_of(files::kVocabularies, has) &&
         MayAwaitDownload(cache.Snapshot(commit), files::kTokenizer);
}

}  // namespace weft::trainer::hub
