#include "trainer/data/tokenizer/chat/jinja/operators.h"

#include <algorithm>
#include <cmath>
#include <compare>
#include <cstring>
#include <vector>

#include "trainer/data/tokenizer/chat/jinja/builtins.h"
#include "trainer/data/tokenizer/chat/jinja/printing.h"

namespace weft::trainer::jinja {
namespace {

Value CannotApply(Context& context, std::string_view name, const Value& a, const Value& b) {
  if (a.Is<Undefined>() || b.Is<Undefined>()) {
    return context.Cannot(absl::StrCat("apply ", name, " to"), a.Is<Undefined>() ? a : b);
  }
  return context.Fail("cannot apply ", name, " to ", a.TypeName(), " and ", b.TypeName());
}

Text Concatenate(Context& context, const Text& a, const Text& b) {
  TextBuilder out(context);
  out.Append(a);
  out.Append(b);
  return out.Build();
}

Text AddTexts(Context& context, const Text& a, const Text& b) {
  if (!a.is_markup && !b.is_markup) return Concatenate(context, a, b);
  Text sum = Concatenate(context, EscapeHtml(context, a), EscapeHtml(context, b));
  sum.is_markup = true;
  return sum;
}

Value Repeat(Context& context, const Value& value, int64_t times) {
  if (const Text* text = value.As<Text>()) {
    TextBuilder out(context);
    for (int64_t i = 0; i < times && context.Spend(8); ++i) out.Append(*text);
    return out.Build();
  }
  const List& list = *value.As<List>();
  std::vector<Value> items;
  for (int64_t i = 0; i < times && context.Spend(8 + list.items().size_bytes()); ++i) {
    items.insert(items.end(), list.first, list.first + list.size);
  }
  return context.NewList(items, list.is_tuple);
}

Value OnFloats(Context& context, std::string_view name, double a, double b) {
  if (name == "+") return a + b;
  if (name == "-") return a - b;
  if (name == "*") return a * b;
  if (name == "**") return std::pow(a, b);
  if (b == 0) return context.Fail("divides by zero");
  if (name == "/") return a / b;
  double rest = std::fmod(a, b);
  if (rest != 0 && (rest < 0) != (b < 0)) rest += b;
  return name == "%" ? rest : std::round((a - rest) / b);
}

Value OnIntegers(Context& context, std::string_view name, int64_t a, int64_t b) {
  int64_t result = 1;
  bool overflows = false;
  if (name == "+") {
    overflows = __builtin_add_overflow(a, b, &result);
  } else if (name == "-") {
    overflows = __builtin_sub_overflow(a, b, &result);
  } else if (name == "*" || (name == "//" && b == -1)) {
    overflows = __builtin_mul_overflow(a, b, &result);
  } else if (name == "**") {
    for (int64_t i = 0; i < b && !overflows && context.Spend(8); ++i) {
      overflows = __builtin_mul_overflow(result, a, &result);
    }
  } else if (b == 0) {
    return context.Fail("divides by zero");
  } else {
    // Python rounds a quotient down, where C++ rounds it toward zero.
    const int64_t rest = b == -1 ? 0 : a % b;
    const int64_t borrow = rest != 0 && (rest < 0) != (b < 0) ? 1 : 0;
    result = name == "%" ? rest + borrow * b : a / b - borrow;
  }
  return overflows ? context.Fail("an integer is too large") : result;
}

std::partial_ordering Order(Context& context, const Value& a, const Value& b) {
  const auto step = context.Step();
  if (!context.ok()) return std::partial_ordering::equivalent;
  if (a.integer() && b.integer()) return *a.integer() <=> *b.integer();
  if (a.number() && b.number()) return *a.number() <=> *b.number();
  if (a.Is<Text>() && b.Is<Text>()) {
    context.Spend(a.As<Text>()->bytes.size());
    return a.As<Text>()->bytes <=> b.As<Text>()->bytes;
  }
  if (a.Is<List>() && b.Is<List>()) {
    const Values x = a.As<List>()->items();
    const Values y = b.As<List>()->items();
    for (size_t i = 0; i < x.size() && i < y.size(); ++i) {
      if (!AreEqual(context, x[i], y[i])) return Order(context, x[i], y[i]);
    }
    return x.size() <=> y.size();
  }
  CannotApply(context, "<", a, b);
  return std::partial_ordering::equivalent;
}

bool Contains(Context& context, const Value& whole, const Value& part) {
  if (const Text* text = whole.As<Text>()) {
    return Search(context, text->bytes, context.TextOf(part).bytes) != std::string_view::npos;
  }
  if (whole.Is<Dict>()) return FindMember(context, *whole.As<Dict>(), part) != nullptr;
  return std::ranges::any_of(Iterate(context, whole).items(),
                             [&](const Value& item) { return AreEqual(context, item, part); });
}

Value AttributeOfLoop(const Loop& loop, std::string_view name) {
  const int64_t index = loop.index;
  const auto size = static_cast<int64_t>(loop.list.size);
  if (name == "index0") return index;
  if (name == "first") return index == 0;
  if (name == "last") return index == size - 1;
  if (name == "index") return index + 1;
  if (name == "length") return size;
  if (name == "revindex") return size - index;
  if (name == "revindex0") return size - index - 1;
  if (name == "depth" || name == "depth0") return int64_t{name == "depth" ? 1 : 0};
  if (name == "previtem" && index > 0) return loop.list.items()[index - 1];
  if (name == "nextitem" && index < size - 1) return loop.list.items()[index + 1];
  return Undefined{name};
}

}  // namespace

Value Calculate(Context& context, std::string_view name, const Value& a, const Value& b) {
  if (name == "~") return Concatenate(context, ToText(context, a), ToText(context, b));
  if (name == "+" && a.Is<Text>() && b.Is<Text>()) {
    return AddTexts(context, *a.As<Text>(), *b.As<Text>());
  }
  if (a.integer() && b.integer() && name != "/" && (name != "**" || b.integer() >= 0)) {
    return OnIntegers(context, name, *a.integer(), *b.integer());
  }
  if (a.number() && b.number()) return OnFloats(context, name, *a.number(), *b.number());
  const List* right = b.As<List>();
  if (name == "+" && a.Is<List>() && right != nullptr &&
      a.As<List>()->is_tuple == right->is_tuple) {
    std::vector<Value> items(a.As<List>()->items().begin(), a.As<List>()->items().end());
    items.insert(items.end(), right->items().begin(), right->items().end());
    return context.NewList(items, right->is_tuple);
  }
  if (name == "*" && a.Is<Text, List>() && b.integer()) return Repeat(context, a, *b.integer());
  if (name == "*" && b.Is<Text, List>() && a.integer()) return Repeat(context, b, *a.integer());
  if (name == "%" && a.Is<Text>()) {
    return FormatWithPercent(context, *a.As<Text>(),
                             right != nullptr && right->is_tuple ? right->items() : Values(&b, 1));
  }
  return CannotApply(context, name, a, b);
}

bool Compare(Context& context, std::string_view name, const Value& a, const Value& b) {
  if (name == "==" || name == "!=") return AreEqual(context, a, b) == (name == "==");
  if (name == "in" || name == "not in") return Contains(context, b, a) == (name == "in");
  const std::partial_ordering order = Order(context, a, b);
  if (std::is_eq(order)) return name.ends_with('=');
  return name.starts_with('<') ? std::is_lt(order) : std::is_gt(order);
}

bool AreEqual(Context& context, const Value& a, const Value& b) {
  if (a.Is<Text>() && b.Is<Text>()) {
    const std::string_view x = a.As<Text>()->bytes;
    const std::string_view y = b.As<Text>()->bytes;
    return context.Spend(x.size() == y.size() ? x.size() + 4 : 4) && x == y;
  }
  const auto step = context.Step();
  if (!context.ok()) return false;
  if (a.number() && b.number()) return std::is_eq(Order(context, a, b));
  if (a.Is<List>() && b.Is<List>()) {
    return a.As<List>()->is_tuple == b.As<List>()->is_tuple &&
           std::ranges::equal(
               a.As<List>()->items(), b.As<List>()->items(),
               [&](const Value& x, const Value& y) { return AreEqual(context, x, y); });
  }
  if (a.Is<Dict>() && b.Is<Dict>()) {
    return a.As<Dict>()->size == b.As<Dict>()->size &&
           std::ranges::all_of(a.As<Dict>()->members(), [&](const Member& member) {
             const Member* other = FindMember(context, *b.As<Dict>(), member.key);
             return other != nullptr && AreEqual(context, member.value, other->value);
           });
  }
  if (a.Is<Namespace>() && b.Is<Namespace>()) {
    return a.As<Namespace>()->attributes == b.As<Namespace>()->attributes;
  }
  return (a.Is<None>() && b.Is<None>()) || (a.Is<Undefined>() && b.Is<Undefined>());
}

// A merge sort, which stays within bounds even if the keys have no consistent order.
void SortByKey(Context& context, std::span<Member> members, bool reverse) {
  if (members.size() < 2 || !context.ok()) return;
  const size_t half = members.size() / 2;
  SortByKey(context, members.first(half), reverse);
  SortByKey(context, members.subspan(half), reverse);
  std::vector<Member> merged(members.size());
  std::merge(members.begin(), members.begin() + half, members.begin() + half, members.end(),
             merged.begin(), [&](const Member& a, const Member& b) {
               return Compare(context, reverse ? ">" : "<", a.key, b.key);
             });
  std::ranges::copy(merged, members.begin());
}

// memmem takes linear time, which string_view::find does not promise.
size_t Search(Context& context, std::string_view text, std::string_view part, size_t from) {
  if (!context.ok() || from + part.size() > text.size()) return std::string_view::npos;
  if (part.empty()) return from;
  const auto* found = static_cast<const char*>(
      memmem(text.data() + from, text.size() - from, part.data(), part.size()));
  const size_t at = found == nullptr ? std::string_view::npos : found - text.data();
  context.Spend(std::min(at, text.size()) - from + part.size());
  return at;
}

Member* FindMember(Context& context, const Dict& dict, const Value& key) {
  for (Member& member : dict.members()) {
    if (AreEqual(context, member.key, key)) return &member;
    if (!context.ok()) break;
  }
  return nullptr;
}

Dict MakeDict(Context& context, std::span<const Member> members) {
  const Dict all = context.NewDict(members);
  Dict dict = {all.first, 0};
  for (const Member& member : all.members()) {
    if (Member* earlier = FindMember(context, dict, member.key)) {
      earlier->value = member.value;
    } else {
      dict.first[dict.size++] = member;
    }
  }
  return dict;
}

Value GetAttribute(Context& context, const Value& value, std::string_view name) {
  if (value.Is<Undefined>()) return context.Cannot("look into", value);
  if (HasMethod(value, name)) return Builtin{name, context.New(value)};
  if (value.Is<Loop>()) return AttributeOfLoop(*value.As<Loop>(), name);
  const Dict* dict = value.Is<Namespace>() ? value.As<Namespace>()->attributes : value.As<Dict>();
  const Member* member = dict == nullptr ? nullptr : FindMember(context, *dict, Text{name});
  return member != nullptr ? member->value : Undefined{name};
}

Value GetItem(Context& context, const Value& value, const Value& key) {
  if (value.Is<Undefined>()) return context.Cannot("look into", value);
  if (const Dict* dict = value.As<Dict>()) {
    if (const Member* member = FindMember(context, *dict, key)) return member->value;
  }
  if (key.Is<Text>()) return GetAttribute(context, value, key.As<Text>()->bytes);
  if (!key.integer() || !value.Is<List, Text>()) return {};
  const int64_t size = Length(context, value);
  const int64_t index = *key.integer() + (*key.integer() < 0 ? size : 0);
  if (index < 0 || index >= size) return {};
  if (value.Is<List>()) return value.As<List>()->items()[index];
  return GetSlice(context, value, std::array<Value, 3>{index, index + 1, None()});
}

Value GetSlice(Context& context, const Value& value, Values bounds) {
  if (!value.Is<List, Text>()) return context.Cannot("slice", value);
  const int64_t size = Length(context, value);
  const int64_t step =
      bounds[2].Is<None>() ? 1 : std::clamp(context.IntegerOf(bounds[2]), -size - 1, size + 1);
  if (step == 0) return context.Fail("a slice has a step of zero");
  const int64_t lowest = step > 0 ? 0 : -1;
  const auto place = [&](const Value& bound, bool at_end) {
    if (bound.Is<None>()) return at_end ? lowest + size : lowest;
    const int64_t given = context.IntegerOf(bound);
    return std::clamp(given < 0 ? given + size : given, lowest, lowest + size);
  };
  const int64_t start = place(bounds[0], step < 0);
  const int64_t stop = place(bounds[1], step > 0);
  const Text* text = value.As<Text>();
  if (step == 1) {
    const int64_t count = std::max<int64_t>(stop - start, 0);
    if (text == nullptr) {
      return List{value.As<List>()->first + start, static_cast<size_t>(count),
                  value.As<List>()->is_tuple};
    }
    std::string_view rest = text->bytes;
    for (int64_t i = 0; i < start; ++i) PopCharacter(rest);
    const std::string_view before = rest;
    for (int64_t i = 0; i < count; ++i) PopCharacter(rest);
    return context.Slice(*text, before.substr(0, before.size() - rest.size()));
  }
  const List all = Iterate(context, value);
  std::vector<Value> items;
  for (int64_t i = start; context.ok() && (step > 0 ? i < stop : i > stop); i += step) {
    items.push_back(all.items()[i]);
  }
  if (text == nullptr) return context.NewList(items, all.is_tuple);
  return Join(context, items, Text());
}

List Iterate(Context& context, const Value& value) {
  if (value.Is<List>()) return *value.As<List>();
  if (value.Is<Generator>()) return std::exchange(*value.As<Generator>()->rest, List());
  std::vector<Value> items;
  if (const Dict* dict = value.As<Dict>()) {
    for (const Member& member : dict->members()) items.push_back(member.key);
  } else if (const Text* text = value.As<Text>()) {
    for (std::string_view rest = text->bytes; !rest.empty() && context.Spend(sizeof(Value));) {
      items.emplace_back(context.Slice(*text, PopCharacter(rest)));
    }
  } else if (!value.Is<Undefined>()) {
    context.Cannot("loop over", value);
  }
  return context.NewList(items);
}

int64_t Length(Context& context, const Value& value) {
  if (const Text* text = value.As<Text>()) {
    return context.Spend(text->bytes.size()) ? CountCharacters(text->bytes) : 0;
  }
  if (value.Is<List>()) return std::ssize(value.As<List>()->items());
  if (value.Is<Dict>()) return std::ssize(value.As<Dict>()->members());
  if (!value.Is<Undefined>()) context.Cannot("take the length of", value);
  return 0;
}

}  // namespace weft::trainer::jinja
