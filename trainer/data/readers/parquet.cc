#include "trainer/data/readers/parquet.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/ascii.h"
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

// DuckDB renames the second of two names that differ only in case, so "id" beside "ID" is "id_1".
struct WrittenColumn {
  std::string name;
  std::string renamed_member;  // One that a struct in the column would have under another name.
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
  // The schema lists the file's root, then each column followed by all that it holds.
  absl::StatusOr<std::vector<WrittenColumn>> WrittenColumns() const {
    struct Group {
      int64_t members_left = 0;
      std::set<std::string> names;  // In lower case.
    };
    WEFT_ASSIGN_OR_RETURN(
        Query schema, Start(absl::StrCat("SELECT name, num_children::VARCHAR FROM parquet_schema(",
                                         source_, ")")));
    std::vector<WrittenColumn> columns;
    std::vector<Group> open;
    while (true) {
      WEFT_ASSIGN_OR_RETURN(const bool has_row, Next(schema));
      if (!has_row) return columns;
      const std::string name(schema.cell(0).value_or(""));
      while (!open.empty() && open.back().members_left-- == 0) open.pop_back();
      if (open.size() == 1) columns.push_back({name});
      if (open.size() > 1 && !open.back().names.insert(absl::AsciiStrToLower(name)).second)
        columns.back().renamed_member = name;
      if (Group group; absl::SimpleAtoi(schema.cell(1).value_or(""), &group.members_left))
        open.push_back(group);
    }
  }

  absl::Status FindColumns() {
    WEFT_ASSIGN_OR_RETURN(const std::vector<WrittenColumn> written, WrittenColumns());
    std::set<std::string_view> names;
    WEFT_ASSIGN_OR_RETURN(Query schema, Start(absl::StrCat("SELECT column_type FROM "
                                                           "(DESCRIBE FROM read_parquet(",
                                                           source_, "))")));
    for (size_t position = 1; position <= written.size(); ++position) {
      WEFT_ASSIGN_OR_RETURN(const bool has_row, Next(schema));
      if (!has_row) break;
      const auto& [name, renamed_member] = written[position - 1];
      const std::string_view type = schema.cell(0).value_or("");
      const bool is_read =
          IsFieldName(name, file_.format) || name == "functions" || name == "chat_template_kwargs";
      if (is_read && !renamed_member.empty()) {
        return InvalidArgument(
            file_.path, ": the column ", Json(name).Brief(), " has members named ",
            Json(renamed_member).Brief(), " in two letter cases, which DuckDB ",
            "cannot keep apart; store it as JSON text, or save the file as JSONL");
      }
      if (!names.insert(name).second) {
        if (!is_read) continue;
        return InvalidArgument(file_.path, ": two columns are named ", Json(name).Brief());
      }
      // Some writers store text as plain bytes. Under another name, bytes are an image or the like.
      if (absl::StrContains(type, "BLOB") && !is_read) continue;
      const std::string column = absl::StrCat("#", position);
      const bool is_string = type == "VARCHAR" || type == "BLOB";
      // JSON has no NaN, with which tables mark a missing number.
      const std::string value =
          type == "DOUBLE" || type == "FLOAT"
              ? absl::StrCat("CASE WHEN NOT isnan(", column, ") THEN ", column, " END")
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
