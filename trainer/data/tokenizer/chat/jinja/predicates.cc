// Jinja's tests, such as `is defined`.
#include <array>
#include <optional>

#include "trainer/data/tokenizer/chat/jinja/builtins.h"
#include "trainer/data/tokenizer/chat/jinja/operators.h"
#include "trainer/data/tokenizer/chat/jinja/printing.h"

namespace weft::trainer::jinja {
namespace {

std::optional<bool> TestType(std::string_view name, const Value& value) {
  if (name == "defined") return !value.Is<Undefined>();
  if (name == "undefined") return value.Is<Undefined>();
  if (name == "none") return value.Is<None>();
  if (name == "string") return value.Is<Text>();
  if (name == "mapping") return value.Is<Dict>();
  if (name == "iterable") return value.Is<Undefined, Text, List, Dict, Generator, Loop>();
  if (name == "sequence") return value.Is<Undefined, Text, List, Dict>();
  if (name == "boolean") return value.Is<bool>();
  if (name == "true" || name == "false") {
    return value.Is<bool>() && value.IsTrue() == (name == "true");
  }
  if (name == "integer") return value.Is<int64_t>();
  if (name == "float") return value.Is<double>();
  if (name == "number") return value.number().has_value();
  if (name == "callable") return value.Is<Undefined, Macro, Builtin, Loop>();
  if (name == "escaped") return value.Is<Text>() && value.As<Text>()->is_markup;
  return std::nullopt;
}

// Python's `is`. Of scalars, only none, booleans and small integers are sure to be one object.
bool AreSame(Context& context, const Value& a, const Value& b) {
  if (a.Is<Dict>() && b.Is<Dict>()) return a.As<Dict>()->first == b.As<Dict>()->first;
  if (a.Is<List>() && b.Is<List>() && a.As<List>()->first != b.As<List>()->first) return false;
  return !a.Is<Undefined>() && a.TypeName() == b.TypeName() && AreEqual(context, a, b);
}

// Each operator, then its other names.
constexpr auto kComparisons = std::to_array<std::array<std::string_view, 3>>({
    {"==", "eq", "equalto"},
    {"!=", "ne", "ne"},
    {"<", "lt", "lessthan"},
    {"<=", "le", "le"},
    {">", "gt", "greaterthan"},
    {">=", "ge", "ge"},
    {"in", "in", "in"},
});

}  // namespace

bool ApplyTest(Context& context, std::string_view name, const Value& value, Values others) {
  const auto leaves = [&](const Value& divisor, int64_t rest) {
    return AreEqual(context, Calculate(context, "%", value, divisor), rest);
  };
  if (others.empty()) {
    if (const std::optional<bool> result = TestType(name, value)) return *result;
    if (name == "even" || name == "odd") return leaves(int64_t{2}, name == "odd" ? 1 : 0);
    if (name == "lower" || name == "upper") {
      return CallMethod(context, absl::StrCat("is", name), ToText(context, value), {}).IsTrue();
    }
  } else if (others.size() == 1) {
    for (const auto& names : kComparisons) {
      if (std::ranges::count(names, name) > 0) return Compare(context, names[0], value, others[0]);
    }
    if (name == "sameas") return AreSame(context, value, others[0]);
    if (name == "divisibleby") return leaves(others[0], 0);
  }
  context.Fail("the test ", Json(name).Brief(), " is not supported with ", others.size(),
               " arguments");
  return false;
}

}  // namespace weft::trainer::jinja
