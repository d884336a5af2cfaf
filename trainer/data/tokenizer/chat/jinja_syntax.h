// Parses the part of Jinja that chat templates of the ChatML and Llama 3 families are written in.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "trainer/io/json.h"

namespace weft::trainer::jinja {

struct Expression {
  enum class Kind : uint8_t {
    kLiteral,
    kVariable,
    // `name` is an operator such as "+", "and" or "if"; "[]", "[:]" or "[,]" for an item, a slice
    // or a list; or as in "|trim", "is defined", ".strip()" and "range()".
    kOperation,
    // `name` is the source. It is an error only if reached, since templates have branches for
    // tools.
    kUnreadable,
  };

  Kind kind = Kind::kLiteral;
  std::string name;
  std::vector<Expression> operands;
  Json literal;
};

struct Statement {
  enum class Kind : uint8_t { kPrint, kSet, kIf, kFor };

  Kind kind = Kind::kPrint;
  Expression expression;
  std::string variable;  // What `set` or `for` assigns.
  std::vector<Statement> body;
  std::vector<Statement> otherwise;
};

// With trim_blocks and lstrip_blocks, as `transformers` has them.
absl::StatusOr<std::vector<Statement>> Parse(std::string_view source);

// Python's str.isspace.
bool IsSpace(char32_t character);

}  // namespace weft::trainer::jinja
