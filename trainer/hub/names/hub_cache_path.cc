#include "trainer/hub/names/hub_cache_path.h"

#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <optional>
#include <system_error>
#include <vector>

#include "trainer/io/environment.h"
#include "trainer/io/path.h"

namespace weft::trainer {
namespace {

namespace fs = std::filesystem;

std::string UserCacheFolder() {
  const passwd* user = std::getenv("HOME") == nullptr ? getpwuid(getuid()) : nullptr;
  const std::string home = FirstVariable({"HOME"}, user == nullptr ? "" : user->pw_dir);
  return FirstVariable({"XDG_CACHE_HOME"}, JoinPath(home, ".cache"));
}

// Returns nothing if no part of `path` is a symbolic link.
std::optional<fs::path> FollowFirstLink(const fs::path& path) {
  fs::path result;
  bool followed = false;
  for (const fs::path& part : path) {
    result /= part;
    if (followed) continue;
    result = result.lexically_normal();  // Safe, since there has been no link so far.
    std::error_code not_a_link;
    const fs::path target = fs::read_symlink(result, not_a_link);
    if (not_a_link) continue;
    result = result.parent_path() / target;
    followed = true;
  }
  return followed ? std::optional(result) : std::nullopt;
}

// `path`, and each path that it becomes as its links are followed one by one. The final one is not
// enough, because a part of a cache may itself be a link to another disk.
std::vector<fs::path> SpellingsOf(const std::string& path) {
  constexpr size_t kMaxLinks = 40;  // As in Linux.
  std::error_code ignored;
  std::vector<fs::path> spellings;
  for (std::optional next = fs::absolute(path, ignored); next && spellings.size() <= kMaxLinks;
       next = FollowFirstLink(*next)) {
    const fs::path normal = next->lexically_normal();
    spellings.push_back(normal.has_filename() ? normal : normal.parent_path());
  }
  return spellings;
}

bool HasCacheLayout(const fs::path& path) {
  const auto is_section = [](const fs::path& folder, const fs::path& name) {
    return folder.string().starts_with("models--") &&
           (name == "snapshots" || name == "blobs" || name == "refs" || name == ".no_exist");
  };
  return std::adjacent_find(path.begin(), path.end(), is_section) != path.end();
}

}  // namespace

std::string HubHomeFolder() {
  return ResolvePath(FirstVariable({"HF_HOME"}, JoinPath(UserCacheFolder(), "huggingface")));
}

std::string HubCacheFolder() {
  return ResolvePath(
      FirstVariable({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, JoinPath(HubHomeFolder(), "hub")));
}

bool IsInHubCache(const std::string& path) {
  const std::vector<fs::path> caches = SpellingsOf(HubCacheFolder());
  return std::ranges::any_of(SpellingsOf(path), [&](const fs::path& spelling) {
    return HasCacheLayout(spelling) || std::ranges::any_of(caches, [&](const fs::path& cache) {
             return std::mismatch(cache.begin(), cache.end(), spelling.begin(), spelling.end())
                        .first == cache.end();
           });
  });
}

bool MayAwaitDownload(const std::string& folder, std::string_view file) {
  std::error_code ignored;
  if (fs::exists(fs::path(folder) / file, ignored)) return false;
  return std::ranges::any_of(SpellingsOf(folder), [&](const fs::path& snapshot) {
    const fs::path model = snapshot.parent_path().parent_path();
    return model.filename().string().starts_with("models--") &&
           snapshot.parent_path().filename() == "snapshots" &&
           !PathExists(model / ".no_exist" / snapshot.filename() / file);
  });
}

}  // namespace weft::trainer
