// The table of run-file keys: their names, types and ranges.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "trainer/config/run_config.h"
#include "trainer/io/json.h"

namespace weft::trainer {

// A typed view of one field of a RunConfig.
struct Field {
  enum class Kind : uint8_t { kScalar, kText, kPath, kNameOrPath };

  std::string expected;  // Completes "expected ...".
  std::function<Json()> get;
  std::function<bool(const Json&)> set;  // False if the value is not as expected.
  Kind kind = Kind::kScalar;             // Of the value, or of a list's items.
  bool is_list = false;
  // If set, says what is wrong with a value that `set` refused.
  std::function<absl::Status(const Json&)> explain;
};

struct Key {
  std::string name;  // "section.key"
  Field field;

  // Sets the field, unless the value is wrong.
  absl::Status Set(const Json& value) const;
};

// Every key, bound to the fields of `config`, which must outlive the result.
std::vector<Key> KeysOf(RunConfig& config);

}  // namespace weft::trainer
