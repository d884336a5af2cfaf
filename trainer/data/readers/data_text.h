// The text of a data file, unpacked and decoded. `encoding` is the value of data.encoding.
#pragma once

#include <atomic>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace weft::trainer {

using TextSink = absl::FunctionRef<absl::Status(std::string_view)>;

// The share of a file that has been read, from 0 to 1. Another thread may be doing the reading.
using ReadProgress = std::atomic<double>;

// Gives `sink` the text of a file of any size, a block at a time.
absl::Status ReadTextBlocks(const std::string& path, const std::string& encoding, TextSink sink,
                            ReadProgress* progress = nullptr);

// The text of the file's first `bytes`, counted after unpacking.
absl::StatusOr<std::string> ReadTextStart(const std::string& path, const std::string& encoding,
                                          size_t bytes = 8192);

}  // namespace weft::trainer
