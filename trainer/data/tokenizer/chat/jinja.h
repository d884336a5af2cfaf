// Runs a parsed template. It gives what Jinja would, or fails and names what it cannot do.
#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "trainer/data/tokenizer/chat/jinja_syntax.h"
#include "trainer/io/json.h"

namespace weft::trainer::jinja {

struct Rendering {
  // What one iteration of a loop printed for an object with a `role`.
  struct Turn {
    std::string role;
    size_t begin;
    size_t end;
  };

  std::string text;
  std::vector<Turn> turns;
};

absl::StatusOr<Rendering> Render(std::span<const Statement> statements,
                                 const Json::Object& variables);

}  // namespace weft::trainer::jinja
