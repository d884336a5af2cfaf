// Strings that remember where their parts came from. That is how a rendered chat tells the
// assistant's words from the template's, whatever those words are.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "trainer/io/json.h"

namespace weft::trainer::jinja {

struct Origin {
  uint32_t begin = 0;  // In bytes.
  uint32_t end = 0;
  // The string or number among the variables. Null for the output of a `generation` block.
  const Json* source = nullptr;
};

// Always valid UTF-8. It owns nothing.
struct Text {
  std::string_view bytes;
  std::span<const Origin> origins;
  bool is_markup = false;  // After `|safe`, `+` escapes the other string for HTML.
};

}  // namespace weft::trainer::jinja
