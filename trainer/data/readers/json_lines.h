// Every file of rows, whatever its syntax, as JSONL. So the same rows give the same tokens.
#pragma once

#include "absl/status/status.h"
#include "trainer/data/data_file.h"
#include "trainer/data/readers/data_text.h"

namespace weft::trainer {

// Gives `sink` the text a block at a time. Line N of it is line or row N of the file, and is blank
// for a title, a header or an empty row. Errors name the file.
absl::Status ReadJsonLines(const DataFile& file, TextSink sink, ReadProgress& progress);

}  // namespace weft::trainer
