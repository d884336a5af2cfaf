// Python's operators, and Jinja's rules for looking into a value.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "trainer/data/tokenizer/chat/jinja/context.h"

namespace weft::trainer::jinja {

// One of + - * / // % ** and ~.
Value Calculate(Context& context, std::string_view name, const Value& a, const Value& b);

// One of == != < <= > >=, `in` and `not in`.
bool Compare(Context& context, std::string_view name, const Value& a, const Value& b);

bool AreEqual(Context& context, const Value& a, const Value& b);

// Keeps the order of equal keys.
void SortByKey(Context& context, std::span<Member> members, bool reverse = false);

// The offset of the first `part` in `text` from `from` on, or npos.
size_t Search(Context& context, std::string_view text, std::string_view part, size_t from = 0);

// Null if there is none.
Member* FindMember(Context& context, const Dict& dict, const Value& key);

// A key that is repeated keeps its first place and its last value.
Dict MakeDict(Context& context, std::span<const Member> members);

// value.name and value[key]. Each tries the other if it finds nothing.
Value GetAttribute(Context& context, const Value& value, std::string_view name);
Value GetItem(Context& context, const Value& value, const Value& key);

// value[start:stop:step], given those three.
Value GetSlice(Context& context, const Value& value, Values bounds);

// What a loop over `value` visits.
List Iterate(Context& context, const Value& value);

int64_t Length(Context& context, const Value& value);

}  // namespace weft::trainer::jinja
