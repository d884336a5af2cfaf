// Files and folders that survive a crash or a power cut.
#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace weft::trainer {

// Sets `bytes` to the contents from `at` on.
using ByteSource = absl::FunctionRef<absl::Status(int64_t at, std::span<char> bytes)>;

// Writes a new file a few MiB at a time, and returns its CRC-32C. It is on the disk only after
// `Sync`. Unless `hurried`, the bytes go around the page cache, which costs the cores far less but
// goes at the pace of the disk.
absl::StatusOr<uint32_t> WriteChecksummed(const std::string& path, int64_t bytes, ByteSource source,
                                          absl::FunctionRef<bool()> hurried);

// Waits until a file, or the list of a folder's names, is on the disk.
absl::Status Sync(const std::string& path);

// Gives the folder `from` the name `to` in one step, then removes any folder that had that name.
absl::Status Publish(const std::string& from, const std::string& to);

// Removes a folder. A crash leaves all of it, or else a leftover under another name.
absl::Status Discard(const std::string& path);

// Whether `name` is that of a temporary file or folder which a crash left behind.
bool IsLeftover(std::string_view name);

}  // namespace weft::trainer
