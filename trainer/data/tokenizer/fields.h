// Reads the objects of a tokenizer's files, in which a null field is the same as an absent one.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/strings/ascii.h"
#include "autograd/base/status.h"
#include "trainer/io/json.h"

namespace weft {

inline const Json& FieldOf(const Json& object, std::string_view name) {
  static const Json kNull;
  const Json* field = object.Find(name);
  return field == nullptr ? kNull : *field;
}

// These give the default for a field of another type.
inline std::string_view TextField(const Json& object, std::string_view name) {
  const std::string* text = FieldOf(object, name).string();
  return text == nullptr ? std::string_view() : *text;
}

inline bool FlagField(const Json& object, std::string_view name, bool otherwise = false) {
  return FieldOf(object, name).boolean().value_or(otherwise);
}

inline const Json::Array& ListField(const Json& object, std::string_view name) {
  static const Json::Array kEmpty;
  const Json::Array* list = FieldOf(object, name).array();
  return list == nullptr ? kEmpty : *list;
}

inline absl::Status UnsupportedField(const Json& object, std::string_view name) {
  return InvalidArgument(name, " ", FieldOf(object, name).Brief(), " is not supported");
}

// "toolCalls", "Tool-Calls" and "TOOL_CALLS" all give "tool_calls".
inline std::string SnakeCase(std::string_view name) {
  std::string snake;
  for (size_t i = 0; i < name.size(); ++i) {
    if (i > 0 && absl::ascii_islower(name[i - 1]) && absl::ascii_isupper(name[i])) snake += '_';
    snake += name[i] == '-' ? '_' : absl::ascii_tolower(name[i]);
  }
  return snake;
}

}  // namespace weft
