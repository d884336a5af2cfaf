// From files of text and of rows to tokens.
#pragma once

#include <cstdint>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "trainer/data/data_file.h"
#include "trainer/data/text/progress.h"
#include "trainer/data/text/row.h"
#include "trainer/data/text/text_format.h"
#include "trainer/data/token_cache.h"

namespace weft::trainer {

// The files as one stream of stored tokens. Each starts with the tokenizer's prefix, and the
// end-of-text token stands between two. Neither is added where the text spells it out.
absl::Status TokenizeText(DataFiles files, const TextFormat& format, ByteSink sink,
                          TokenizingProgress& progress);

// Appends a row to `bytes`. It is called on several threads.
using RowWriter =
    absl::FunctionRef<absl::Status(const Row& row, size_t file, int64_t line, std::string& bytes)>;

// What `write` makes of each row of the files, in order.
absl::Status TokenizeRows(DataFiles files, const TextFormat& format, RowWriter write, ByteSink sink,
                          TokenizingProgress& progress);

// The tokens of the files' text, with none added.
absl::Status ForEachToken(DataFiles files, const TextFormat& format,
                          absl::FunctionRef<void(int32_t)> visit);

// Text, and rows that are scored throughout, as one stream of stored tokens.
absl::Status TokenizeDocuments(DataFiles files, const TextFormat& format, ByteSink sink,
                               TokenizingProgress& progress);

}  // namespace weft::trainer
