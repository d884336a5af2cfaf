#include "trainer/io/path.h"

#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <system_error>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "trainer/io/environment.h"

namespace weft::trainer {
namespace {

namespace fs = std::filesystem;

absl::StatusCode CodeOf(int error_number) {
  switch (error_number) {
    case ENOENT:
      return absl::StatusCode::kNotFound;
    case EACCES:
    case EEXIST:
    case EISDIR:
    case ELOOP:
    case ENAMETOOLONG:
    case ENOTDIR:
    case EPERM:
    case EROFS:
      return absl::StatusCode::kInvalidArgument;
    default:
      return absl::StatusCode::kUnavailable;
  }
}

}  // namespace

std::string JoinPath(std::string_view folder, std::string_view name) {
  if (folder.empty() || name.starts_with('/')) return std::string(name);
  return absl::StrCat(folder, folder.ends_with('/') ? "" : "/", name);
}

std::string_view FolderOf(std::string_view path) {
  const size_t slash = path.rfind('/');
  return slash == std::string_view::npos ? "" : path.substr(0, std::max<size_t>(slash, 1));
}

std::string_view FileNameOf(std::string_view path) { return path.substr(path.rfind('/') + 1); }

std::string_view WithoutExtension(std::string_view path) {
  const std::string_view name = FileNameOf(path);
  const size_t dot = name.rfind('.');
  if (dot != std::string_view::npos && dot > 0) path.remove_suffix(name.size() - dot);
  return path;
}

std::string ExtensionOf(std::string_view path) {
  return absl::AsciiStrToLower(path.substr(WithoutExtension(path).size()));
}

std::string UserFolder() {
  const std::string under_bazel = FirstVariable({"BUILD_WORKING_DIRECTORY"});
  std::error_code ignored;  // Paths then stay relative.
  return under_bazel.empty() ? fs::current_path(ignored).string() : under_bazel;
}

std::string ResolvePath(std::string_view path, std::string_view base) {
  const std::string home = FirstVariable({"HOME"});
  if (path.starts_with("~/") && !home.empty()) return JoinPath(home, path.substr(2));
  while (path.starts_with("./") && !path.starts_with(".//")) path.remove_prefix(2);
  return JoinPath(base, path);
}

std::string CacheFolder(std::string_view kind) {
  const std::string all_caches = FirstVariable({"XDG_CACHE_HOME"}, "~/.cache");
  return JoinPath(ResolvePath(FirstVariable({"WEFT_CACHE"}, JoinPath(all_caches, "weft"))), kind);
}

bool PathExists(const std::string& path) {
  struct stat info{};
  return lstat(path.c_str(), &info) == 0;
}

bool IsFolder(const std::string& path) {
  struct stat info{};
  return stat(path.c_str(), &info) == 0 && S_ISDIR(info.st_mode);
}

std::string RealPath(const std::string& path) {
  std::error_code error;
  const fs::path real = fs::weakly_canonical(fs::absolute(path, error), error);
  return error ? path : (real / "").parent_path().string();  // Without a last slash.
}

bool IsWithin(const std::string& path, const std::string& folder) {
  const fs::path way = fs::path(RealPath(path)).lexically_relative(RealPath(folder));
  return !way.empty() && *way.begin() != "..";
}

std::optional<FileId> IdOf(const std::string& path) {
  struct stat info{};
  if (stat(path.c_str(), &info) != 0) return std::nullopt;
  return FileId{info.st_dev, info.st_ino};
}

absl::StatusOr<std::vector<std::string>> ListFolder(const std::string& path) {
  std::vector<std::string> names;
  std::error_code error;
  for (fs::directory_iterator entry(path, error), end; !error && entry != end;
       entry.increment(error)) {
    names.push_back(entry->path().filename().string());
  }
  if (error) return FileError(path, "list the folder", error.value());
  std::ranges::sort(names);
  return names;
}

absl::Status CreateFolder(const std::string& path) {
  std::error_code error;
  fs::create_directories(path, error);
  return error ? FileError(path, "create the folder", error.value()) : absl::OkStatus();
}

absl::Status Rename(const std::string& from, const std::string& to) {
  return std::rename(from.c_str(), to.c_str()) == 0 ? absl::OkStatus()
                                                    : FileError(to, "write", errno);
}

absl::Status RemovePath(const std::string& path) {
  std::error_code error;
  fs::remove_all(path, error);
  return error ? FileError(path, "remove", error.value()) : absl::OkStatus();
}

absl::Status FileError(std::string_view path, std::string_view action, int error_number) {
  return {CodeOf(error_number), absl::StrCat(path, ": cannot ", action, ": ",
                                             std::generic_category().message(error_number))};
}

}  // namespace weft::trainer
