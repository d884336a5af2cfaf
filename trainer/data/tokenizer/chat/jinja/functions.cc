// The global functions: Jinja's, and those that `transformers` adds.
#include <array>
#include <ctime>
#include <string>
#include <vector>

#include "trainer/data/tokenizer/chat/jinja/builtins.h"
#include "trainer/data/tokenizer/chat/jinja/operators.h"
#include "trainer/data/tokenizer/chat/jinja/printing.h"
#include "trainer/data/tokenizer/unicode.h"

namespace weft::trainer::jinja {
namespace {

Value Range(Context& context, Values bounds) {
  if (bounds.empty() || bounds.size() > 3) return context.Fail("range takes 1 to 3 arguments");
  const int64_t stop = context.IntegerOf(bounds[bounds.size() > 1 ? 1 : 0]);
  const int64_t step = bounds.size() > 2 ? context.IntegerOf(bounds[2]) : 1;
  if (step == 0) return context.Fail("a range has a step of zero");
  std::vector<Value> items;
  int64_t next = bounds.size() > 1 ? context.IntegerOf(bounds[0]) : 0;
  while (step > 0 ? next < stop : next > stop) {
    if (items.size() == 100'000) return context.Fail("a range has over 100000 items");
    items.emplace_back(next);
    if (__builtin_add_overflow(next, step, &next)) break;
  }
  return context.NewList(items);
}

Dict DictFromArguments(Context& context, const Arguments& arguments) {
  std::vector<Member> members;
  const Value given = arguments.Get(0);
  if (const Dict* dict = given.As<Dict>()) {
    members.assign(dict->members().begin(), dict->members().end());
  } else {
    for (const Value& pair : Iterate(context, given).items()) {
      members.push_back({GetItem(context, pair, int64_t{0}), GetItem(context, pair, int64_t{1})});
    }
  }
  const Values named = arguments.values.last(arguments.keywords.size());
  for (size_t i = 0; i < named.size(); ++i) {
    members.push_back({Text{arguments.keywords[i]}, named[i]});
  }
  return MakeDict(context, members);
}

// It is always midnight on 26 July 2024, so that tokens never depend on the clock.
Value FormatDate(Context& context, std::string_view format) {
  const std::tm date = {.tm_mday = 26, .tm_mon = 6, .tm_year = 124, .tm_wday = 5, .tm_yday = 207};
  TextBuilder out(context);
  for (size_t at = 0;
       context.Spend(64) && (at = format.find('%')) < format.size() - 1 && !format.empty();) {
    out.Append(format.substr(0, at));
    const std::string field(format.substr(at, format[at + 1] == '-' ? 3 : 2));
    format.remove_prefix(at + field.size());
    std::array<char, 64> buffer;
    if (field.back() == 's' || ValidUtf8Bytes(field) < field.size()) {
      return context.Fail("the date format ", Json(field).Brief(), " is not supported");
    }
    if (field == "%f") {
      out.Append("000000");
    } else if (field != "%z" && field != "%Z") {  // Python's clock has no time zone.
      out.Append(
          {buffer.data(), std::strftime(buffer.data(), buffer.size(), field.c_str(), &date)});
    }
  }
  out.Append(format);
  return out.Build();
}

}  // namespace

bool IsFunction(std::string_view name) {
  return name == "range" || name == "dict" || name == "namespace" || name == "raise_exception" ||
         name == "strftime_now" || name == "cycler" || name == "joiner" || name == "lipsum";
}

Value CallFunction(Context& context, std::string_view name, const Arguments& arguments) {
  if (name == "range") return Range(context, arguments.positional());
  if (name == "dict") return DictFromArguments(context, arguments);
  if (name == "namespace") return Namespace{context.New(DictFromArguments(context, arguments))};
  if (name == "strftime_now") {
    return FormatDate(context, context.TextOf(arguments.Get(0, "format")).bytes);
  }
  if (name == "raise_exception") {
    return context.Fail(ToText(context, arguments.Get(0, "message")).bytes.substr(0, 1000));
  }
  return context.Fail("the function ", name, " is not supported");
}

}  // namespace weft::trainer::jinja
