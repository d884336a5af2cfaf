// JSON values. Only json.cc includes the parser, which is slow to compile.
#pragma once

#include <concepts>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"

namespace weft::trainer {

class Json {
 public:
  using Array = std::vector<Json>;
  using Object = std::vector<std::pair<std::string, Json>>;  // In the order written.

  // NOLINTBEGIN(google-explicit-constructor): values convert, as in Json::Object{{"step", 1}}.
  Json() = default;  // null
  Json(bool value) : value_(value) {}
  Json(std::integral auto value) : value_(static_cast<int64_t>(value)) {}
  Json(double value) : value_(value) {}
  Json(const char* value) : value_(std::string(value)) {}
  Json(std::string_view value) : value_(std::string(value)) {}
  Json(std::string value) : value_(std::move(value)) {}
  Json(Array value) : value_(std::move(value)) {}
  Json(Object value) : value_(std::move(value)) {}
  // NOLINTEND(google-explicit-constructor)

  // Each accessor gives nothing if the value is of another type.
  bool is_null() const { return std::holds_alternative<std::monostate>(value_); }
  bool is_float() const { return std::holds_alternative<double>(value_); }  // Also for 3.0.
  std::optional<bool> boolean() const;
  std::optional<int64_t> integer() const;  // Also for a whole number written as 3.0 or 1e3.
  std::optional<double> number() const;
  const std::string* string() const { return std::get_if<std::string>(&value_); }
  const Array* array() const { return std::get_if<Array>(&value_); }
  const Object* object() const { return std::get_if<Object>(&value_); }

  // The member of an object, or nullptr. Takes linear time.
  const Json* Find(std::string_view key) const;

  // Adds or replaces a member of an object.
  void Set(std::string_view key, Json value);

  // On one line if `indent` is 0. NaN and the infinities are written as Python writes them.
  std::string Dump(int indent = 0) const;

  // Dump(), cut short to fit in a message.
  std::string Brief() const;

 private:
  void DumpTo(std::string& out, int indent, int depth) const;

  std::variant<std::monostate, bool, int64_t, double, std::string, Array, Object> value_;
};

// The member of an object, or null if it has none.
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

// Errors start with "line L, column C: ", counting from `first_line`. A repeated key is an error,
// and so are nesting more than 64 deep and more than `max_values`, which bounds the memory.
absl::StatusOr<Json> ParseJson(std::string_view text, int64_t first_line = 1,
                               int64_t max_values = 10'000'000);

// Reads a file that must hold one object.
absl::StatusOr<Json> ReadJsonObject(const std::string& path);

}  // namespace weft::trainer
