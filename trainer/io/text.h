// The one place where bytes become text, so that a file reads the same however it was saved.
//
// A byte-order mark names the encoding; without one, the caller does. The result is UTF-8 with no
// mark, and "\n" ends every line. Bytes that do not decode are an error, and so is a zero.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace weft::trainer {

inline constexpr const char* kUtf8 = "utf-8";

// Whether iconv knows this name.
bool IsEncoding(const std::string& name);

// The text of a settings file. A larger one is refused unread, as the wrong file.
absl::StatusOr<std::string> ReadText(const std::string& path,
                                     int64_t max_bytes = int64_t{64} << 20);

// Gives `visit` the text of a data file of any size, a block at a time. `encoding` is the value of
// data.encoding, which the errors name.
absl::Status ReadTextBlocks(const std::string& path, const std::string& encoding,
                            absl::FunctionRef<absl::Status(std::string_view)> visit);

// The first few KiB of that text.
absl::StatusOr<std::string> ReadTextStart(const std::string& path, const std::string& encoding);

}  // namespace weft::trainer
