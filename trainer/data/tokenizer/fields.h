// Helpers for the fields of a tokenizer's files and of rows of data.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/strings/ascii.h"
#include "autograd/base/status.h"
#include "trainer/io/json.h"

namespace weft::trainer {

inline absl::Status UnsupportedField(const Json& object, std::string_view name) {
  return InvalidArgument(name, " ", FieldOf(object, name).Brief(), " is not supported");
}

// "toolCalls", "Tool-Calls", "Tool calls" and "TOOL_CALLS" all give "tool_calls".
inline std::string SnakeCase(std::string_view name) {
  std::string snake;
  for (size_t i = 0; i < name.size(); ++i) {
    if (i > 0 && absl::ascii_islower(name[i - 1]) && absl::ascii_isupper(name[i])) snake += '_';
    snake += name[i] == '-' || name[i] == ' ' ? '_' : absl::ascii_tolower(name[i]);
  }
  return snake;
}

}  // namespace weft::trainer
