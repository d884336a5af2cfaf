// Parses Jinja, with the loop controls and `generation` blocks that `transformers` adds.
#pragma once

#include <string_view>

#include "absl/status/statusor.h"
#include "trainer/data/tokenizer/chat/jinja/syntax.h"

namespace weft::trainer::jinja {

// Tags that load other templates, and recursive loops, are refused by name.
absl::StatusOr<Template> Parse(std::string_view source);

}  // namespace weft::trainer::jinja
