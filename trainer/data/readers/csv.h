// Rows from CSV and TSV, as spreadsheets save them.
#pragma once

#include "absl/status/status.h"
#include "trainer/data/data_file.h"
#include "trainer/data/readers/json_lines_writer.h"

namespace weft::trainer {

// Each row becomes an object of strings, under the names in the header. A column with no name is
// left out, and so are the cells that a short row lacks.
absl::Status ReadCsv(const DataFile& file, JsonLinesWriter& out);

}  // namespace weft::trainer
