// weft-export.json, which says that Weft wrote a model's folder, and which step the model is of.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace weft::trainer {

// Tells whether a file is still as Weft wrote it, or has been changed or replaced since.
struct FileStamp {
  int64_t bytes = 0;
  int64_t crc32c = 0;

  static absl::StatusOr<FileStamp> Of(const std::string& path);
  bool operator==(const FileStamp&) const = default;
};

struct ExportMark {
  std::optional<int64_t> step;
  std::map<std::string, FileStamp> files;  // By their paths in the folder.
  std::string dtype = "float32";           // As output.dtype.

  // Absent if the folder has none that can be read.
  static std::optional<ExportMark> In(const std::string& folder);
};

// Marks these files of `folder` as Weft's, as they are now.
absl::Status WriteExportMark(const std::string& folder, std::span<const std::string> names,
                             std::optional<int64_t> step, std::string_view dtype = "float32");

}  // namespace weft::trainer
