#include "trainer/data/readers/parquet.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "autograd/base/status.h"
#include "trainer/data/readers/duckdb.h"
#include "trainer/data/readers/unpacker.h"
#include "trainer/io/file.h"
#include "trainer/io/json.h"

namespace weft::trainer {
namespace {

struct ParquetColumn {
  std::string key;  // With the punctuation before and after it.
  std::string sql;  // Gives the text of a string, and any other value as JSON.
  bool is_string = false;
};

class ParquetReader {
 public:
  ParquetReader(const DataFile& file, const InputFile& input)
      : file_(file), source_(SqlPath(input.descriptor())), limit_(input.size(), /*ratio=*/1000) {}

  absl::Status Read(JsonLinesWriter& out) {
    WEFT_RETURN_IF_ERROR(FindColumns());
    WEFT_RETURN_IF_ERROR(CountRows());
    WEFT_RETURN_IF_ERROR(CheckUnpackedSize());
    const auto select = [](std::string* sql, const ParquetColumn& column) { *sql += column.sql; };
    WEFT_ASSIGN_OR_RETURN(Query rows, Select(absl::StrJoin(columns_, ", ", select)));
    for (int64_t row = 1;; ++row) {
      WEFT_ASSIGN_OR_RETURN(const bool has_row, Next(rows));
      if (!has_row) return absl::OkStatus();
      out.progress().store(static_cast<double>(row) / std::max(row, num_rows_),
                           std::memory_order_relaxed);
      for (size_t i = 0; i < columns_.size(); ++i) {
        out.AddJson(columns_[i].key);
        const std::optional<std::string_view> cell = rows.cell(i);
        if (cell && columns_[i].is_string) {
          out.AddString(*cell);
        } else {
          out.AddJson(cell.value_or("null"));
        }
      }
      out.AddJson("}");
      WEFT_RETURN_IF_ERROR(CheckLimit(out.bytes_written()));
      WEFT_RETURN_IF_ERROR(out.EndLine());
    }
  }

 private:
  absl::Status FindColumns() {
    WEFT_ASSIGN_OR_RETURN(Query schema, Start(absl::StrCat("SELECT column_name, column_type FROM "
                                                           "(DESCRIBE FROM read_parquet(",
                                                           source_, "))")));
    for (int position = 1;; ++position) {
      WEFT_ASSIGN_OR_RETURN(const bool has_row, Next(schema));
      if (!has_row) break;
      const std::string_view name = schema.cell(0).value_or("");
      const std::string_view type = schema.cell(1).value_or("");
      // Some writers store text as plain bytes. Under another name, bytes are an image or the like.
      if (absl::StrContains(type, "BLOB") && !IsFieldName(name, file_.format)) continue;
      const std::string column = absl::StrCat("#", position);
      const bool is_string = type == "VARCHAR" || type == "BLOB";
      // JSON has no NaN, with which tables mark a missing number.
      const std::string value =
          type == "DOUBLE" || type == "FLOAT"
              ? absl::StrCat("CASE WHEN isfinite(", column, ") THEN ", column, " END")
              : column;
      columns_.push_back({.key = absl::StrCat(columns_.empty() ? "{" : ",", Json(name).Dump(), ":"),
                          .sql = is_string ? value : absl::StrCat("to_json(", value, ")"),
                          .is_string = is_string});
    }
    if (columns_.empty()) return InvalidArgument(file_.path, ": has only columns of bytes");
    return absl::OkStatus();
  }

  absl::Status CountRows() {
    WEFT_ASSIGN_OR_RETURN(
        Query count,
        Start(absl::StrCat("SELECT num_rows::VARCHAR FROM parquet_file_metadata(", source_, ")")));
    WEFT_ASSIGN_OR_RETURN(const std::optional<int64_t> num_rows, NextNumber(count));
    num_rows_ = num_rows.value_or(0);
    return absl::OkStatus();
  }

  // A value that repeats is stored once, so the file's own counts do not bound its size. This adds
  // up the sizes of the rows, without copying them, for as long as the total looks too large.
  absl::Status CheckUnpackedSize() const {
    constexpr int64_t kSampleRows = 2048;
    constexpr int64_t kHugeRowBytes = 256 << 10;
    const auto size = [](std::string* sql, const ParquetColumn& column) {
      absl::StrAppend(sql, column.key.size(), " + coalesce(strlen(", column.sql, "), 4)");
    };
    const std::string row_size = absl::StrJoin(columns_, " + ", size);
    // DuckDB would copy 2,048 huge rows before giving any, but it can fetch a few by themselves.
    WEFT_ASSIGN_OR_RETURN(Query first,
                          Start(absl::StrCat("SELECT min(size)::VARCHAR FROM (SELECT ", row_size,
                                             " AS size ", From(), " LIMIT 16)")));
    WEFT_ASSIGN_OR_RETURN(const std::optional<int64_t> least, NextNumber(first));
    if (least > kHugeRowBytes && num_rows_ > limit_.bytes() / *least)
      return CheckLimit(limit_.bytes() + 1);

    WEFT_ASSIGN_OR_RETURN(Query sizes, Select(absl::StrCat("(", row_size, ")::VARCHAR")));
    for (int64_t rows = 1, total = 0;; ++rows) {
      WEFT_ASSIGN_OR_RETURN(const std::optional<int64_t> bytes, NextNumber(sizes));
      if (!bytes) return absl::OkStatus();
      total += *bytes;
      WEFT_RETURN_IF_ERROR(CheckLimit(total));
      if (rows >= kSampleRows && num_rows_ < limit_.bytes() / (total / rows))
        return absl::OkStatus();
    }
  }

  absl::Status CheckLimit(int64_t bytes) const {
    return bytes <= limit_.bytes() ? absl::OkStatus()
                                   : WithContext(limit_.Check(bytes), file_.path);
  }

  std::string From() const {
    return absl::StrCat("FROM read_parquet(", source_, ", binary_as_string = true)");
  }

  absl::StatusOr<Query> Select(std::string_view values) const {
    return Start(absl::StrCat("SELECT ", values, " ", From()));
  }

  absl::StatusOr<Query> Start(const std::string& sql) const {
    absl::StatusOr<Query> query = Query::Start(sql);
    return query.ok() ? query : Explain(query.status());
  }

  absl::StatusOr<bool> Next(Query& query) const {
    const absl::StatusOr<bool> has_row = query.Next();
    return has_row.ok() ? has_row : Explain(has_row.status());
  }

  absl::StatusOr<std::optional<int64_t>> NextNumber(Query& query) const {
    WEFT_ASSIGN_OR_RETURN(const bool has_row, Next(query));
    int64_t number = 0;
    if (has_row && absl::SimpleAtoi(query.cell(0).value_or(""), &number)) return number;
    return std::nullopt;
  }

  absl::Status Explain(const absl::Status& error) const {
    if (error.message().starts_with("Out of Memory")) {
      return InvalidArgument(file_.path, ": unpacks past the limit of 4 GiB of memory at a time; ",
                             "write it with smaller row groups");
    }
    return InvalidArgument(file_.path, ": is cut off, corrupt or not Parquet: ", CauseOf(error));
  }

  const DataFile& file_;
  const std::string source_;
  const UnpackLimit limit_;
  std::vector<ParquetColumn> columns_;
  int64_t num_rows_ = 0;
};

}  // namespace

absl::Status ReadParquet(const DataFile& file, JsonLinesWriter& out) {
  WEFT_ASSIGN_OR_RETURN(const InputFile input, InputFile::Open(file.path));
  return ParquetReader(file, input).Read(out);
}

}  // namespace weft::trainer
