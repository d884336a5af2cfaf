// Paths and folders. Unlike std::filesystem, nothing here throws.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace weft::trainer {

// "folder/name", or `name` alone if it is absolute or `folder` is empty.
std::string JoinPath(std::string_view folder, std::string_view name);
std::string_view FolderOf(std::string_view path);    // "a/b.txt" -> "a"; "b.txt" -> ""
std::string_view FileNameOf(std::string_view path);  // "a/b.txt" -> "b.txt"
std::string ExtensionOf(std::string_view path);      // "a/b.TXT" -> ".txt"
std::string_view WithoutExtension(std::string_view path);

// The folder from which the user ran the command. Under `bazel run` that is not the process's own.
std::string UserFolder();

// A path that a user wrote, taken relative to `base`. A leading "~/" is the home folder.
std::string ResolvePath(std::string_view path, std::string_view base = UserFolder());

// The folder of Weft's cache for files of one kind, such as "tokens".
std::string CacheFolder(std::string_view kind);

bool PathExists(const std::string& path);  // True for a broken link too.
bool IsFolder(const std::string& path);    // Follows links.

// The absolute path with every link followed. It need not exist.
std::string RealPath(const std::string& path);
// Whether `path` is `folder` or lies in it, however the two are spelled or linked.
bool IsWithin(const std::string& path, const std::string& folder);

// The same for all names of one file or folder. Absent if there is none. Follows links.
using FileId = std::pair<uint64_t, uint64_t>;
std::optional<FileId> IdOf(const std::string& path);

// The names in a folder, sorted.
absl::StatusOr<std::vector<std::string>> ListFolder(const std::string& path);

// Creates any missing parents too. A folder that exists is fine.
absl::Status CreateFolder(const std::string& path);

absl::Status Rename(const std::string& from, const std::string& to);

// Removes a file, or a folder with all that it holds. A missing path is fine.
absl::Status RemovePath(const std::string& path);

// "path: cannot <action>: <what errno says>". A wrong path is kNotFound or kInvalidArgument; a
// fault of the system, such as a full disk, is kUnavailable.
absl::Status FileError(std::string_view path, std::string_view action, int error_number);

}  // namespace weft::trainer
