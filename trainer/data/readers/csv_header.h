// Finds the header of a CSV file, which may stand below a title or notes.
//
// DuckDB's sniffer, given a whole file, takes commas in prose for separators and skips rows that do
// not fit. So it is given one of the first rows at a time, and the names of fields tell which row
// is the header.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "trainer/data/data_file.h"

namespace weft::trainer {

// Options of DuckDB's read_csv: every cell is text, in RFC 4180's quotes or none.
inline constexpr const char* kCsvOptions =
    R"(header = false, quote = '"', escape = '"', comment = '', skip = 0)";

struct CsvHeader {
  std::vector<std::string> names;  // Trimmed. Some may be empty.
  std::string separator;
  bool is_spaced = false;  // A space follows each separator, and is no part of the next cell.
  int64_t row = 0;         // From 1.
  size_t end = 0;          // Where the rows after it start in the file's text.
};

absl::StatusOr<CsvHeader> FindCsvHeader(const DataFile& file);

}  // namespace weft::trainer
