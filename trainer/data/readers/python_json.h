// JSON as Python and DuckDB write it, which may hold NaN and Infinity.
#pragma once

#include <cstdint>
#include <string_view>

#include "absl/status/statusor.h"
#include "trainer/io/json.h"

namespace weft::trainer {

// As ParseJson, but NaN, with which tables mark a missing value, is null. An infinity is not
// missing, so it becomes the string "Infinity" or "-Infinity".
absl::StatusOr<Json> ParsePythonJson(std::string_view text, int64_t first_line = 1);

}  // namespace weft::trainer
