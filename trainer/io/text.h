// The one place where bytes become text, so that a file reads the same however it was saved.
//
// A byte-order mark names the encoding; without one, the caller does. The result is UTF-8 with no
// mark, and "\n" ends every line. Bytes that do not decode are an error, and so is a zero.
#pragma once

#include <iconv.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"

namespace weft::trainer {

inline constexpr const char* kUtf8 = "utf-8";

// Whether iconv knows this name.
bool IsEncoding(const std::string& name);

// The text of a settings file. A larger one is refused unread, as the wrong file.
absl::StatusOr<std::string> ReadText(const std::string& path,
                                     int64_t max_bytes = int64_t{64} << 20);

// Decodes a stream a block at a time. A block may end anywhere after the first four bytes.
class TextDecoder {
 public:
  explicit TextDecoder(std::string encoding) : encoding_(std::move(encoding)) {}
  TextDecoder(const TextDecoder&) = delete;
  TextDecoder& operator=(const TextDecoder&) = delete;
  ~TextDecoder();

  // An empty block ends the stream. Errors start with the line.
  absl::StatusOr<std::string> Decode(std::string_view bytes);

 private:
  absl::Status Start(std::string_view& bytes);
  void UnifyLineEnds(std::string& text);

  std::string encoding_;
  std::optional<iconv_t> iconv_;
  std::string unfinished_;  // The start of a character that the block before cut in two.
  int64_t line_ = 1;
  bool after_return_ = false;  // The block before ended in "\r".
};

}  // namespace weft::trainer
