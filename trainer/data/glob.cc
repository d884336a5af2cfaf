#include "trainer/data/glob.h"

#include <fnmatch.h>

#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <string_view>
#include <system_error>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "autograd/base/status.h"
#include "trainer/io/path.h"
#include "trainer/io/run_files.h"

namespace weft::trainer {
namespace {

using Paths = std::set<std::string>;

bool HasWildcard(std::string_view name) { return name.find_first_of("*?[") != std::string::npos; }

// Adds what is in `folder` ("" for the current one) and matches `name`.
absl::Status AddMatches(const std::string& folder, const std::string& name, Paths& matches) {
  if (std::string literal = JoinPath(folder, name); PathExists(literal)) {
    matches.insert(std::move(literal));
  } else if (HasWildcard(name) && (folder.empty() || IsFolder(folder))) {
    WEFT_ASSIGN_OR_RETURN(const auto entries, ListFolder(folder.empty() ? "." : folder));
    for (const std::string& entry : entries) {
      if (fnmatch(name.c_str(), entry.c_str(), FNM_PERIOD) == 0) {
        matches.insert(JoinPath(folder, entry));
      }
    }
  }
  return absl::OkStatus();
}

// Adds `folder` and every folder below it.
absl::Status AddTree(const std::string& folder, Paths& matches) {
  if (!matches.insert(folder).second) return absl::OkStatus();
  Paths children;
  WEFT_RETURN_IF_ERROR(AddMatches(folder, "*", children));
  for (const std::string& child : children) {
    std::error_code ignored;
    if (std::filesystem::is_directory(std::filesystem::symlink_status(child, ignored))) {
      WEFT_RETURN_IF_ERROR(AddTree(child, matches));
    }
  }
  return absl::OkStatus();
}

// Tells which matches a wildcard should not have reached.
class WildcardFilter {
 public:
  explicit WildcardFilter(std::span<const std::string> not_data) {
    for (const std::string& path : not_data) {
      if (const std::optional<FileId> id = IdOf(path)) not_data_.insert(*id);
    }
  }

  // `spelled` is the start of `path` that the pattern gave with no wildcard.
  bool Skips(std::string_view path, std::string_view spelled) {
    for (; path.size() > spelled.size(); path = FolderOf(path)) {
      if (IsNotData(std::string(path))) return true;
    }
    return false;
  }

 private:
  bool IsNotData(const std::string& path) {
    const auto [answer, is_new] = answers_.try_emplace(path);
    if (is_new) {
      const std::optional<FileId> id = IdOf(path);
      answer->second = (id && not_data_.contains(*id)) ||
                       PathExists(JoinPath(path, run_files::kRecord)) ||
                       PathExists(JoinPath(path, run_files::kExportMark));
    }
    return answer->second;
  }

  std::set<FileId> not_data_;
  std::map<std::string, bool> answers_;  // Many files share their folders.
};

absl::StatusOr<Paths> Expand(const std::string& pattern, WildcardFilter& filter, Paths& skipped) {
  if (IsFolder(pattern)) {
    return InvalidArgument(pattern, ": is a folder; name its files, as in ",
                           JoinPath(pattern, "**/*.txt"));
  }
  std::vector<std::string> names = absl::StrSplit(pattern, '/', absl::SkipEmpty());
  if (!names.empty() && names.back() == "**") names.emplace_back("*");
  Paths paths = {pattern.starts_with('/') ? "/" : ""};
  std::string spelled = *paths.begin();
  for (const std::string& name : names) {
    Paths next;
    for (const std::string& path : paths) {
      WEFT_RETURN_IF_ERROR(name == "**" ? AddTree(path, next) : AddMatches(path, name, next));
    }
    paths = std::move(next);
    if (paths == Paths{JoinPath(spelled, name)}) spelled = *paths.begin();
  }
  std::erase_if(paths, [](const std::string& path) { return path.empty() || IsFolder(path); });
  const size_t matched = paths.size();
  std::erase_if(paths, [&](const std::string& path) {
    if (!filter.Skips(path, spelled)) return false;
    skipped.insert(path);
    return true;
  });
  if (paths.empty() && matched > 0) {
    return absl::NotFoundError(absl::StrCat(
        pattern,
        ": matches only files of a model or a run; spell out the folder of any that are data"));
  }
  if (paths.empty()) {
    const bool is_glob = pattern.find_first_of("*?") != std::string::npos;
    return absl::NotFoundError(
        absl::StrCat(pattern, is_glob ? ": matches no file" : ": no such file"));
  }
  return paths;
}

}  // namespace

absl::StatusOr<GlobMatches> ExpandGlobs(std::span<const std::string> patterns,
                                        std::span<const std::string> not_data) {
  WildcardFilter filter(not_data);
  Paths skipped;
  // Keyed by the plain spelling, so that "a/../b" sorts as "b" does.
  std::map<std::string, std::string> found;
  for (const std::string& pattern : patterns) {
    WEFT_ASSIGN_OR_RETURN(const Paths paths, Expand(pattern, filter, skipped));
    for (const std::string& path : paths) {
      found.try_emplace(std::filesystem::path(path).lexically_normal().string(), path);
    }
  }
  GlobMatches matches;
  for (auto& [plain, path] : found) {
    skipped.erase(path);
    matches.files.push_back(std::move(path));
  }
  matches.skipped = std::ssize(skipped);
  return matches;
}

}  // namespace weft::trainer
