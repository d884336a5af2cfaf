// Runs a template as `transformers` does, in Jinja's immutable sandbox. It gives what Jinja would,
// or fails and names what it cannot do.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "trainer/data/tokenizer/chat/jinja/syntax.h"
#include "trainer/data/tokenizer/chat/jinja/text.h"
#include "trainer/io/json.h"

namespace weft::trainer::jinja {

struct Variable {
  std::string_view name;
  const Json* value;
};

struct Rendering {
  std::string text;
  // Those that have a source are in the order of the text.
  std::vector<Origin> origins;
};

// `messages` become the variable of that name. They are given one by one, so that part of a chat
// can be rendered with the same sources as all of it. Later variables replace earlier ones.
absl::StatusOr<Rendering> Render(const Template& statements, std::span<const Json* const> messages,
                                 std::span<const Variable> variables);

}  // namespace weft::trainer::jinja
