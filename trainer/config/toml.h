// TOML as a flat list of settings. Only toml.cc includes the parser, which is slow to compile.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "trainer/io/json.h"

namespace weft::trainer {

// A section, or a key with its value.
struct TomlEntry {
  std::string name;           // "train" or "train.steps"
  std::optional<Json> value;  // Unset for a section. A date or a time is null.
  int64_t line;
};

// The entries in the order written. Errors start with "line L".
absl::StatusOr<std::vector<TomlEntry>> ParseToml(std::string_view text);

}  // namespace weft::trainer
