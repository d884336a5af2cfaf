// The methods of strings, lists and dicts.
#include <utf8proc.h>

#include <algorithm>
#include <string>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/ascii.h"
#include "trainer/data/tokenizer/chat/jinja/builtins.h"
#include "trainer/data/tokenizer/chat/jinja/lexer.h"
#include "trainer/data/tokenizer/chat/jinja/operators.h"
#include "trainer/data/tokenizer/chat/jinja/printing.h"
#include "trainer/data/tokenizer/unicode.h"

namespace weft::trainer::jinja {
namespace {

constexpr size_t kNowhere = std::string_view::npos;

Value UnsupportedMethod(Context& context, std::string_view name, const Value& self) {
  return context.Fail("the method ", name, " of ", self.TypeName(), " is not supported");
}

Text Strip(Context& context, std::string_view name, const Text& text, const Value& characters) {
  const std::string_view set = characters.Is<None>() ? "" : context.TextOf(characters).bytes;
  const auto strips = [&](char32_t c) {
    if (characters.Is<None>()) return context.Spend(4) && IsSpace(c);
    return context.Spend(4) && Search(context, set, EncodeUtf8(c)) != kNowhere;
  };
  std::string_view kept = text.bytes;
  if (name != "rstrip") kept = StripFront(kept, strips);
  if (name != "lstrip") kept = StripBack(kept, strips);
  return context.Slice(text, kept);
}

// The places of `separator` in `text`, or of its runs of white space, from the left.
std::vector<std::string_view> FindAll(Context& context, std::string_view text,
                                      const Value& separator) {
  std::vector<std::string_view> found;
  if (separator.Is<None>()) {
    for (std::string_view rest = text; !rest.empty() && context.Spend(sizeof(std::string_view));) {
      const std::string_view space = StripFront(rest, [](char32_t c) { return !IsSpace(c); });
      rest = StripFront(space, IsSpace);
      if (!space.empty()) found.push_back(space.substr(0, space.size() - rest.size()));
    }
    return found;
  }
  const std::string_view part = context.TextOf(separator).bytes;
  for (size_t at = 0; (at = Search(context, text, part, at)) != kNowhere;) {
    const bool splits_character = at < text.size() && ContinuesUtf8(text[at]);
    if (!splits_character) found.push_back(text.substr(at, part.size()));
    context.Spend(sizeof(std::string_view));
    at += std::max<size_t>(part.size(), 1);
  }
  return found;
}

// Keeps the first or the last `limit` places, unless that is negative.
void Limit(std::vector<std::string_view>& places, int64_t limit, bool from_right) {
  if (limit < 0 || limit >= std::ssize(places)) return;
  if (from_right) places.erase(places.begin(), places.end() - limit);
  places.resize(limit);
}

Value Split(Context& context, const Text& text, const Arguments& arguments, bool from_right) {
  const Value separator = arguments.Get(0, "sep", None());
  const int64_t limit = context.IntegerOf(arguments.Get(1, "maxsplit", int64_t{-1}));
  std::string_view rest = text.bytes;
  if (separator.Is<None>()) {
    rest = from_right ? StripBack(rest, IsSpace) : StripFront(rest, IsSpace);
  } else if (!separator.IsTrue()) {
    return context.Fail("cannot split at an empty string");
  }
  std::vector<std::string_view> places = FindAll(context, rest, separator);
  Limit(places, limit, from_right);
  std::vector<Value> pieces;
  const auto add = [&](std::string_view piece) {
    if (!context.Spend(sizeof(Value)) || (piece.empty() && separator.Is<None>())) return;
    pieces.emplace_back(context.Slice(text, piece));
  };
  for (const std::string_view place : places) {
    add(rest.substr(0, place.data() - rest.data()));
    rest.remove_prefix(place.data() + place.size() - rest.data());
  }
  add(rest);
  return context.NewList(pieces);
}

Value SplitLines(Context& context, const Text& text, bool keeps_ends) {
  const auto is_in_line = [](char32_t c) {
    return std::u32string_view(U"\n\r\v\f\x1c\x1d\x1e\x85\u2028\u2029").find(c) == kNowhere;
  };
  std::vector<Value> lines;
  for (std::string_view rest = text.bytes; !rest.empty() && context.Spend(sizeof(Value));) {
    const char* begin = rest.data();
    rest = StripFront(rest, is_in_line);
    const char* end = rest.data();
    if (rest.starts_with("\r\n")) PopFront(rest);
    if (!rest.empty()) PopFront(rest);
    lines.emplace_back(context.Slice(text, {begin, keeps_ends ? rest.data() : end}));
  }
  return context.NewList(lines);
}

Value Partition(Context& context, const Text& text, const Text& separator, bool from_right) {
  std::vector<std::string_view> places = FindAll(context, text.bytes, separator);
  Limit(places, 1, from_right);
  const std::string_view all = text.bytes;
  const std::string_view place =
      places.empty() ? all.substr(from_right ? 0 : all.size(), 0) : places[0];
  const size_t at = place.data() - all.data();
  const std::array<Value, 3> parts = {context.Slice(text, all.substr(0, at)),
                                      context.Slice(text, place),
                                      context.Slice(text, all.substr(at + place.size()))};
  return context.NewList(parts, /*is_tuple=*/true);
}

Value Replace(Context& context, const Text& text, const Arguments& arguments) {
  std::vector<std::string_view> places =
      FindAll(context, text.bytes, context.TextOf(arguments.Get(0, "old")));
  const Text replacement = context.TextOf(arguments.Get(1, "new"));
  const Value limit = arguments.Get(2, "count", None());
  if (!limit.Is<None>()) Limit(places, context.IntegerOf(limit), /*from_right=*/false);
  TextBuilder out(context);
  std::string_view rest = text.bytes;
  for (const std::string_view place : places) {
    out.Append(text, rest.substr(0, place.data() - rest.data()));
    if (replacement.origins.empty()) {
      out.Substitute(text, place, replacement.bytes);
    } else {
      out.Append(replacement);
    }
    rest.remove_prefix(place.data() + place.size() - rest.data());
  }
  out.Append(text, rest);
  return out.Build();
}

bool IsUpper(char32_t c) {
  return utf8proc_category(static_cast<int32_t>(c)) == UTF8PROC_CATEGORY_LU;
}
bool IsLower(char32_t c) {
  return utf8proc_category(static_cast<int32_t>(c)) == UTF8PROC_CATEGORY_LL;
}

Value ChangeCase(Context& context, std::string_view name, const Text& text) {
  TextBuilder out(context);
  bool in_word = false;
  for (std::string_view rest = text.bytes; !rest.empty() && context.Spend(8);) {
    const bool raises = name == "upper" || (name != "lower" && !in_word);
    const std::string_view before = rest;
    const char32_t c = PopFront(rest);
    const auto code = static_cast<int32_t>(c);
    const std::string changed =
        EncodeUtf8(raises ? utf8proc_toupper(code) : utf8proc_tolower(code));
    out.Substitute(text, before.substr(0, before.size() - rest.size()),
                   raises && c == U'ß' ? "SS" : changed);
    in_word = name == "capitalize" || IsUpper(c) || IsLower(c);
  }
  return out.Build();
}

// isdigit, isupper and the like.
Value Classify(Context& context, std::string_view name, const Text& text) {
  const auto all = [&](absl::FunctionRef<bool(char32_t)> holds) {
    return !text.bytes.empty() && StripFront(text.bytes, holds).empty();
  };
  const auto all_in = [&](std::string_view first, std::string_view second = "-") {
    return all([&](char32_t c) {
      const std::string_view category = utf8proc_category_string(static_cast<int32_t>(c));
      return category.starts_with(first) || category.starts_with(second);
    });
  };
  if (name == "isspace") return all(IsSpace);
  if (name == "isalpha") return all_in("L");
  if (name == "isalnum") return all_in("L", "N");
  if (name == "isdigit" || name == "isdecimal") return all_in("Nd");
  if (name == "isnumeric") return all_in("N");
  if (name != "islower" && name != "isupper") return UnsupportedMethod(context, name, text);
  const bool has_no_upper = all(std::not_fn(IsUpper));
  return has_no_upper != all(std::not_fn(IsLower)) && has_no_upper == (name == "islower");
}

// The methods that look for their first argument.
Value LookFor(Context& context, std::string_view name, const Text& text, const Value& sought) {
  const std::string_view bytes = text.bytes;
  if (name == "startswith" || name == "endswith") {
    const Values parts = sought.Is<List>() ? sought.As<List>()->items() : Values(&sought, 1);
    return std::ranges::any_of(parts, [&](const Value& each) {
      const std::string_view part = context.TextOf(each).bytes;
      return context.Spend(part.size() + 8) &&
             (name == "startswith" ? bytes.starts_with(part) : bytes.ends_with(part));
    });
  }
  const Text part = context.TextOf(sought);
  const size_t size = part.bytes.size();
  if (name == "removeprefix") {
    return bytes.starts_with(part.bytes) ? context.Slice(text, bytes.substr(size)) : text;
  }
  if (name == "removesuffix") {
    return bytes.ends_with(part.bytes) ? context.Slice(text, bytes.substr(0, bytes.size() - size))
                                       : text;
  }
  if (name.ends_with("partition")) return Partition(context, text, part, name[0] == 'r');
  if (name == "count") return int64_t{std::ssize(FindAll(context, bytes, part))};
  if (!name.ends_with("find") && !name.ends_with("index")) {
    return UnsupportedMethod(context, name, text);
  }
  size_t at = Search(context, bytes, part.bytes);
  for (size_t next = at; name[0] == 'r' && next != kNowhere;) {
    at = std::exchange(next, Search(context, bytes, part.bytes, next + 1));
  }
  if (at != kNowhere) return CountCharacters(bytes.substr(0, at));
  return name.ends_with("find") ? int64_t{-1} : context.Fail("a substring is not found");
}

Value CallOnText(Context& context, std::string_view name, const Text& text,
                 const Arguments& arguments) {
  if (name.ends_with("strip")) return Strip(context, name, text, arguments.Get(0, "chars", None()));
  if (!name.ends_with("with") && !context.Spend(text.bytes.size())) return {};
  if (name.ends_with("split")) return Split(context, text, arguments, name == "rsplit");
  if (name == "splitlines") return SplitLines(context, text, arguments.Get(0, "keepends").IsTrue());
  if (name == "replace") return Replace(context, text, arguments);
  if (name == "format") return FormatWithBraces(context, text, arguments);
  if (name == "join") return Join(context, Iterate(context, arguments.Get(0)).items(), text);
  if (name == "upper" || name == "lower" || name == "title" || name == "capitalize") {
    return ChangeCase(context, name, text);
  }
  if (name.starts_with("is")) return Classify(context, name, text);
  if (arguments.values.size() != 1 || arguments.values[0].number()) {
    return UnsupportedMethod(context, name, text);
  }
  return LookFor(context, name, text, arguments.values[0]);
}

Value CallOnDict(Context& context, std::string_view name, const Dict& dict,
                 const Arguments& arguments) {
  if (name == "copy") return dict;
  if (name == "get") {
    const Member* member = FindMember(context, dict, arguments.Get(0));
    return member != nullptr ? member->value : arguments.Get(1, "", None());
  }
  std::vector<Value> items;
  for (const auto& [key, value] : dict.members()) {
    if (name == "items") {
      items.emplace_back(context.NewList(std::array{key, value}, /*is_tuple=*/true));
    } else {
      items.push_back(name == "keys" ? key : value);
    }
  }
  return context.NewList(items);
}

Value CallOnList(Context& context, std::string_view name, const List& list, const Value& sought) {
  if (name == "copy") return list;
  const auto matches = [&](const Value& item) { return AreEqual(context, item, sought); };
  if (name == "count") return int64_t{std::ranges::count_if(list.items(), matches)};
  const int64_t index = std::ranges::find_if(list.items(), matches) - list.items().begin();
  return index < std::ssize(list.items()) ? index : context.Fail("an item is not in its list");
}

}  // namespace

bool HasMethod(const Value& self, std::string_view name) {
  if (self.Is<Dict>()) {
    return name == "get" || name == "items" || name == "keys" || name == "values" || name == "copy";
  }
  if (self.Is<List>()) return name == "index" || name == "count" || name == "copy";
  if (self.Is<Loop>()) return name == "cycle" || name == "changed";
  // Some of these are only named, so that calling them says what is not supported.
  static const absl::flat_hash_set<std::string_view> kOfText = {
      "capitalize", "casefold",     "center",       "count",   "encode",    "endswith",
      "expandtabs", "find",         "format",       "index",   "isalnum",   "isalpha",
      "isascii",    "isdecimal",    "isdigit",      "islower", "isnumeric", "isspace",
      "istitle",    "isupper",      "join",         "ljust",   "lower",     "lstrip",
      "partition",  "removeprefix", "removesuffix", "replace", "rfind",     "rindex",
      "rjust",      "rpartition",   "rsplit",       "rstrip",  "split",     "splitlines",
      "startswith", "strip",        "swapcase",     "title",   "upper",     "zfill"};
  return self.Is<Text>() && kOfText.contains(name);
}

Value CallMethod(Context& context, std::string_view name, const Value& self,
                 const Arguments& arguments) {
  if (!context.ok()) return {};
  if (self.Is<Text>()) return CallOnText(context, name, *self.As<Text>(), arguments);
  if (self.Is<Dict>()) return CallOnDict(context, name, *self.As<Dict>(), arguments);
  if (self.Is<List>()) return CallOnList(context, name, *self.As<List>(), arguments.Get(0));
  if (name != "cycle" || arguments.values.empty()) return UnsupportedMethod(context, name, self);
  return arguments.values[self.As<Loop>()->index % arguments.values.size()];
}

Text Join(Context& context, Values items, const Text& separator) {
  TextBuilder out(context);
  for (const Value& item : items) {
    if (&item != items.data()) out.Append(separator);
    out.Append(ToText(context, item));
  }
  return out.Build();
}

}  // namespace weft::trainer::jinja
