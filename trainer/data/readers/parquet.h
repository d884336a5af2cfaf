// Rows from Parquet.
#pragma once

#include "absl/status/status.h"
#include "trainer/data/data_file.h"
#include "trainer/data/readers/json_lines_writer.h"

namespace weft::trainer {

// Each row becomes an object with a member for each column. Lists, structs and maps nest.
absl::Status ReadParquet(const DataFile& file, JsonLinesWriter& out);

}  // namespace weft::trainer
