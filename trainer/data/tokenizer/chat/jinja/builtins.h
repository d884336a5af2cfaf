// What a template can call. A name that is not here fails as "not supported" when it is reached.
#pragma once

#include <string_view>

#include "trainer/data/tokenizer/chat/jinja/context.h"

namespace weft::trainer::jinja {

// filters.cc
Value ApplyFilter(Context& context, std::string_view name, const Value& value,
                  const Arguments& arguments);

// predicates.cc: what follows `is`.
bool ApplyTest(Context& context, std::string_view name, const Value& value, Values others);

// methods.cc. Those that change a list or a dict are left out, as in Jinja's immutable sandbox.
bool HasMethod(const Value& self, std::string_view name);
Value CallMethod(Context& context, std::string_view name, const Value& self,
                 const Arguments& arguments);
// The items as text, with `separator` between them.
Text Join(Context& context, Values items, const Text& separator);

// functions.cc
bool IsFunction(std::string_view name);
Value CallFunction(Context& context, std::string_view name, const Arguments& arguments);

}  // namespace weft::trainer::jinja
