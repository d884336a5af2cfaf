#include "trainer/data/tokenizer/chat/jinja/value.h"

#include <array>

namespace weft::trainer::jinja {

std::optional<int64_t> Value::integer() const {
  if (Is<bool>()) return *As<bool>() ? 1 : 0;
  return Is<int64_t>() ? std::optional(*As<int64_t>()) : std::nullopt;
}

std::optional<double> Value::number() const {
  if (const std::optional<int64_t> whole = integer()) return static_cast<double>(*whole);
  return Is<double>() ? std::optional(*As<double>()) : std::nullopt;
}

bool Value::IsTrue() const {
  if (Is<bool>()) return *As<bool>();
  if (Is<Text>()) return !As<Text>()->bytes.empty();
  if (Is<List>()) return As<List>()->size > 0;
  if (Is<Dict>()) return As<Dict>()->size > 0;
  return !Is<Undefined, None>() && number() != 0;
}

std::string_view Value::TypeName() const {
  constexpr std::array<std::string_view, std::variant_size_v<Variant>> kNames = {
      "an undefined value", "none",   "a boolean",   "an integer", "a float", "a string",  "a list",
      "a generator",        "a dict", "a namespace", "a loop",     "a macro", "a function"};
  return kNames[variant_.index()];
}

Value Arguments::Get(size_t position, std::string_view keyword, Value fallback) const {
  const size_t unnamed = positional().size();
  if (position < unnamed) return values[position];
  for (size_t i = 0; i < keywords.size(); ++i) {
    if (keywords[i] == keyword) return values[unnamed + i];
  }
  return fallback;
}

}  // namespace weft::trainer::jinja
