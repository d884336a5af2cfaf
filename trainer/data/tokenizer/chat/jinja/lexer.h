// Splits a template into tokens, with trim_blocks and lstrip_blocks as `transformers` has them.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace weft::trainer::jinja {

struct Token {
  enum class Kind : uint8_t {
    kText,    // Between tags.
    kSymbol,  // A name, an operator, or one of {{, }}, {% and %}.
    kNumber,
    kString,  // With its escapes resolved.
    kEnd,     // Always the last.
  };

  Kind kind = Kind::kEnd;
  std::string text;
  int line = 0;
};

absl::StatusOr<std::vector<Token>> Lex(std::string_view source);

// Python's str.isspace.
bool IsSpace(char32_t character);

}  // namespace weft::trainer::jinja
