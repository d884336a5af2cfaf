#include "trainer/data/readers/json_lines_writer.h"

#include <algorithm>

#include "absl/strings/str_cat.h"

namespace weft::trainer {

void JsonLinesWriter::AddJson(std::string_view json) {
  block_ += json;
  // In valid JSON, a line end stands only between tokens.
  std::replace(block_.end() - std::ssize(json), block_.end(), '\n', ' ');
}

// Json::Dump would do the same, but it would double the time to read a Parquet file.
void JsonLinesWriter::AddString(std::string_view text) {
  const auto needs_escape = [](unsigned char c) { return c < ' ' || c == '"' || c == '\\'; };
  block_ += '"';
  while (true) {
    const size_t plain = std::ranges::find_if(text, needs_escape) - text.begin();
    block_ += text.substr(0, plain);
    if (plain == text.size()) break;
    const char c = text[plain];
    if (c >= ' ' || c == '\n') {
      block_ += {'\\', c == '\n' ? 'n' : c};
    } else {
      absl::StrAppend(&block_, "\\u", absl::Hex(c, absl::kZeroPad4));
    }
    text.remove_prefix(plain + 1);
  }
  block_ += '"';
}

absl::Status JsonLinesWriter::EndLine() {
  constexpr size_t kBlockBytes = size_t{1} << 20;
  block_ += '\n';
  return block_.size() < kBlockBytes ? absl::OkStatus() : Flush();
}

absl::Status JsonLinesWriter::Flush() {
  const absl::Status status = sink_(block_);
  flushed_bytes_ += std::ssize(block_);
  block_.clear();
  return status;
}

}  // namespace weft::trainer
