// Writes rows as JSONL, and hands the text on in blocks.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "trainer/data/readers/data_text.h"

namespace weft::trainer {

// The most that DuckDB takes as one row of CSV or of a JSON array. Its buffers grow with this.
inline constexpr int64_t kMaxTextRowBytes = int64_t{16} << 20;

class JsonLinesWriter {
 public:
  JsonLinesWriter(TextSink sink, ReadProgress& progress) : sink_(sink), progress_(progress) {}

  // `json` may span lines.
  void AddJson(std::string_view json);
  // Adds UTF-8 text as a JSON string.
  void AddString(std::string_view text);

  // A line with nothing added stands for a row that is skipped, so later rows keep their numbers.
  absl::Status EndLine();
  absl::Status Flush();

  int64_t bytes_written() const { return flushed_bytes_ + std::ssize(block_); }
  // For the reader to keep up to date.
  ReadProgress& progress() const { return progress_; }

 private:
  TextSink sink_;
  ReadProgress& progress_;
  std::string block_;
  int64_t flushed_bytes_ = 0;
};

}  // namespace weft::trainer
