#include "trainer/data/glob.h"

#include <fnmatch.h>

#include <filesystem>
#include <map>
#include <set>
#include <string_view>
#include <system_error>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "autograd/base/status.h"
#include "trainer/io/path.h"

namespace weft {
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

absl::StatusOr<Paths> Expand(const std::string& pattern) {
  if (IsFolder(pattern)) {
    return InvalidArgument(pattern, ": is a folder; name its files, as in ",
                           JoinPath(pattern, "**/*.txt"));
  }
  std::vector<std::string> names = absl::StrSplit(pattern, '/', absl::SkipEmpty());
  if (!names.empty() && names.back() == "**") names.emplace_back("*");
  Paths paths = {pattern.starts_with('/') ? "/" : ""};
  for (const std::string& name : names) {
    Paths next;
    for (const std::string& path : paths) {
      WEFT_RETURN_IF_ERROR(name == "**" ? AddTree(path, next) : AddMatches(path, name, next));
    }
    paths = std::move(next);
  }
  std::erase_if(paths, [](const std::string& path) { return path.empty() || IsFolder(path); });
  if (paths.empty()) {
    const bool is_glob = pattern.find_first_of("*?") != std::string::npos;
    return absl::NotFoundError(
        absl::StrCat(pattern, is_glob ? ": matches no file" : ": no such file"));
  }
  return paths;
}

}  // namespace

absl::StatusOr<std::vector<std::string>> ExpandGlobs(std::span<const std::string> patterns) {
  // Keyed by the plain spelling, so that "a/../b" sorts as "b" does.
  std::map<std::string, std::string> found;
  for (const std::string& pattern : patterns) {
    WEFT_ASSIGN_OR_RETURN(const Paths paths, Expand(pattern));
    for (const std::string& path : paths) {
      found.try_emplace(std::filesystem::path(path).lexically_normal().string(), path);
    }
  }
  std::vector<std::string> files;
  files.reserve(found.size());
  for (auto& [plain, path] : found) files.push_back(std::move(path));
  return files;
}

}  // namespace weft
