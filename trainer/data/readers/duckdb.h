// Queries to DuckDB, which parses Parquet, CSV and JSON arrays. The first one loads the library.
//
// DuckDB never sees a file's name, which it would take as a glob, a URL or a set of columns. It is
// given a descriptor, and has no extensions, network or temporary files.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "trainer/io/file.h"

namespace weft::trainer {

// Fails if DuckDB cannot be loaded, and says what to do about it.
absl::Status LoadDuckDb();

// These give SQL: a string, and the path by which DuckDB opens a descriptor.
std::string SqlString(std::string_view text);
std::string SqlPath(const Descriptor& file);

// Streams the rows of a query whose columns are all VARCHAR. Errors are in DuckDB's words.
class Query {
 public:
  static absl::StatusOr<Query> Start(const std::string& sql);

  // Moves to the next row. False after the last.
  absl::StatusOr<bool> Next();

  size_t num_columns() const;
  // Lasts until Next. Absent for NULL.
  std::optional<std::string_view> cell(size_t column) const;

 private:
  struct State;
  explicit Query(std::shared_ptr<State> state) : state_(std::move(state)) {}

  std::shared_ptr<State> state_;
};

// The first line of one of those errors, without its class and the descriptor's path.
std::string CauseOf(const absl::Status& error);

}  // namespace weft::trainer
