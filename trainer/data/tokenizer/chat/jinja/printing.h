// Values as text, as Python writes them.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "trainer/data/tokenizer/chat/jinja/context.h"

namespace weft::trainer::jinja {

// str(value). An undefined value is empty.
Text ToText(Context& context, const Value& value);

// The arguments of json.dumps.
struct JsonStyle {
  bool ensure_ascii = false;
  bool sort_keys = false;
  std::optional<std::string> indent;
  std::string_view comma = ", ";
  std::string_view colon = ": ";
};

Text ToJson(Context& context, const Value& value, const JsonStyle& style);

Text EscapeHtml(Context& context, const Text& text);

// `pattern % values`, for %s, %r, %d and %f, the last with a precision.
Text FormatWithPercent(Context& context, const Text& pattern, Values values);

// pattern.format(arguments), for fields that are empty, a position or a keyword.
Text FormatWithBraces(Context& context, const Text& pattern, const Arguments& arguments);

}  // namespace weft::trainer::jinja
