// Reads the objects of a tokenizer's files, in which a null field is the same as an absent one.
#pragma once

#include <string_view>

#include "absl/status/status.h"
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

}  // namespace weft
