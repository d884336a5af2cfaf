// Decides what a data file holds, so that rows or a table are never learned as prose.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "trainer/config/data_format.h"

namespace weft::trainer {

// How a file stores rows.
enum class RowSyntax : uint8_t { kJsonLines, kJsonArray, kCsv, kParquet };

struct DataFile {
  std::string path;
  DataFormat format;  // Its kind is not kAuto.
  RowSyntax syntax = RowSyntax::kJsonLines;

  // What a place in the file is counted in, for messages: "line" or "row".
  std::string_view unit() const { return syntax == RowSyntax::kJsonLines ? "line" : "row"; }
  // Whether every value is a string, so that a list or a switch is written as JSON text.
  bool has_text_cells() const { return syntax == RowSyntax::kCsv; }
  // Whether it may unpack to far more than its size.
  bool is_packed() const;
};

using DataFiles = std::span<const DataFile>;

// Parquet is known by its contents, and the endings .jsonl, .ndjson, .json, .bin and .npy settle a
// file's kind. For any other, `format.kind` does. If that is kAuto, the file's name and its first
// lines must agree.
absl::StatusOr<std::vector<DataFile>> IdentifyFiles(std::span<const std::string> paths,
                                                    const DataFormat& format);

// Removes the files at the start of `files` that are of one kind, and returns them.
DataFiles TakeFilesOfOneKind(DataFiles& files);

// Whether the path's ending says that it holds rows.
bool IsNamedAsRows(std::string_view path);

// Whether a table's column of this name is one that rows are made from.
bool IsFieldName(std::string_view name, const DataFormat& format);
// Whether it makes a row with no other, as `text` does and `prompt` does not.
bool IsWholeRowField(std::string_view name, const DataFormat& format);

}  // namespace weft::trainer
