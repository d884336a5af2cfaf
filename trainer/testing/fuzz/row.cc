// Rows of JSONL data, through a small tokenizer and a chat template.

#include "trainer/data/text/row.h"

#include "autograd/base/status.h"
#include "glog/logging.h"
#include "trainer/testing/fuzz/fuzz.h"

namespace weft::trainer {
namespace {

absl::Status FuzzRow(std::string_view input) {
  static const TextFormat kFormat =
      TextFormat::Open("trainer/data/tokenizer/testdata", /*vocab_size=*/427, /*end_of_text=*/420);
  Encoder encoder(kFormat.tokenizer.value());
  WEFT_ASSIGN_OR_RETURN(const std::vector<Row> rows, ParseRows(input, {}, 1, kFormat, encoder));
  for (const Row& row : rows) {
    CHECK_EQ(row.tokens.size(), row.labels.size());
    CHECK_EQ(kFormat.CheckTokens(row.tokens), absl::OkStatus());
  }
  return absl::OkStatus();
}

const FuzzTarget kFuzzRow("row", FuzzRow);

}  // namespace
}  // namespace weft::trainer
