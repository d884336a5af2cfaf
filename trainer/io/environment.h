// Environment variables. One that is empty counts as not set.
#pragma once

#include <cstdlib>
#include <initializer_list>
#include <string>
#include <string_view>

namespace weft::trainer {

// The value of the first of `names` that is set.
inline std::string FirstVariable(std::initializer_list<const char*> names,
                                 std::string_view fallback = "") {
  for (const char* name : names) {
    if (const char* value = std::getenv(name); value != nullptr && *value != '\0') return value;
  }
  return std::string(fallback);
}

}  // namespace weft::trainer
