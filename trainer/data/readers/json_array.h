// Rows from a JSON array, or from objects that each span several lines.
#pragma once

#include "absl/status/status.h"
#include "trainer/data/data_file.h"
#include "trainer/data/readers/json_lines_writer.h"

namespace weft::trainer {

// Each row keeps its own text, so its values, their types and their order are as written.
absl::Status ReadJsonArray(const DataFile& file, JsonLinesWriter& out);

}  // namespace weft::trainer
