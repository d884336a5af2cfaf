// Jinja's filters, with the `tojson` of `transformers`.
#include <algorithm>
#include <array>
#include <cmath>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "trainer/data/tokenizer/chat/jinja/builtins.h"
#include "trainer/data/tokenizer/chat/jinja/lexer.h"
#include "trainer/data/tokenizer/chat/jinja/operators.h"
#include "trainer/data/tokenizer/chat/jinja/printing.h"
#include "trainer/data/tokenizer/unicode.h"

namespace weft::trainer::jinja {
namespace {

// One use of a filter. Each public method is the filter of that name, or several that are alike.
class FilterCall {
 public:
  FilterCall(Context& context, std::string_view name, const Value& value,
             const Arguments& arguments)
      : context_(context), name_(name), value_(value), arguments_(arguments) {}

  Value Default() {
    const bool replaces_false = Argument(1, "boolean").IsTrue();
    const bool is_missing = value_.Is<Undefined>() || (replaces_false && !value_.IsTrue());
    return is_missing ? Argument(0, "default_value", Text()) : value_;
  }

  // Of text.

  Value String() { return AsText(); }
  Value Escape() { return EscapeHtml(context_, AsText()); }
  Value Format() { return FormatWithPercent(context_, AsText(), arguments_.values); }
  Value Method() {
    return CallMethod(context_, name_ == "trim" ? "strip" : name_, AsText(), arguments_);
  }

  Value Safe() {
    Text text = AsText();
    text.is_markup = true;
    return text;
  }

  Value Replace() {
    const std::array<Value, 3> texts = {ToText(context_, Argument(0, "old")),
                                        ToText(context_, Argument(1, "new")),
                                        Argument(2, "count", None())};
    return CallMethod(context_, "replace", AsText(), {texts});
  }

  // Unlike the method, it starts no word after an apostrophe or a digit.
  Value Title() {
    const auto parts_words = [](char32_t c) {
      return IsSpace(c) || std::u32string_view(U"-({[<").find(c) != std::u32string_view::npos;
    };
    const Text text = AsText();
    TextBuilder out(context_);
    for (std::string_view rest = text.bytes; !rest.empty() && context_.ok();) {
      const std::string_view before = rest;
      rest = StripFront(StripFront(rest, std::not_fn(parts_words)), parts_words);
      const Text word = context_.Slice(text, before.substr(0, before.size() - rest.size()));
      out.Append(context_.TextOf(CallMethod(context_, "capitalize", word, {})));
    }
    return out.Build();
  }

  Value Indent() {
    const std::string margin = Margin(Argument(0, "width", int64_t{4}));
    const bool indents_blank = Argument(2, "blank").IsTrue();
    const Value ended = Calculate(context_, "~", context_.TextOf(value_), Text{"\n"});
    const List lines = Iterate(context_, CallMethod(context_, "splitlines", ended, {}));
    TextBuilder out(context_);
    if (Argument(1, "first").IsTrue()) out.Append(margin);
    for (const Value& line : lines.items()) {
      if (&line != lines.first) out.Append("\n");
      if (&line != lines.first && (indents_blank || line.IsTrue())) out.Append(margin);
      out.Append(*line.As<Text>());
    }
    return out.Build();
  }

  Value Json() {
    JsonStyle style = {.ensure_ascii = Argument(0, "ensure_ascii").IsTrue(),
                       .sort_keys = Argument(3, "sort_keys").IsTrue()};
    if (const Value indent = Argument(1, "indent", None()); !indent.Is<None>()) {
      style.indent = Margin(indent);
      style.comma = ",";
    }
    if (const Value separators = Argument(2, "separators", None()); !separators.Is<None>()) {
      style.comma = context_.TextOf(GetItem(context_, separators, int64_t{0})).bytes;
      style.colon = context_.TextOf(GetItem(context_, separators, int64_t{1})).bytes;
    }
    return ToJson(context_, value_, style);
  }

  // Of numbers.

  Value Float() {
    const std::optional<double> number = AsNumber();
    return number ? Value(*number, value_.source()) : Argument(0, "default", 0.0);
  }

  Value Int() {
    if (!Argument(1, "base").Is<Undefined>()) return context_.Fail("a base is not supported");
    if (value_.integer()) return {*value_.integer(), value_.source()};
    const std::optional<double> number = AsNumber();
    if (!number || std::isnan(*number)) return Argument(0, "default", int64_t{0});
    if (std::abs(*number) > 0x1p53) return context_.Fail("an integer is too large");
    return {static_cast<int64_t>(*number), value_.source()};
  }

  Value Abs() {
    const int64_t sign = Compare(context_, "<", value_, int64_t{0}) ? -1 : 1;
    return Calculate(context_, "*", value_, sign);
  }

  Value Round() {
    const int64_t digits = context_.IntegerOf(Argument(0, "precision", int64_t{0}));
    const std::string_view method = context_.TextOf(Argument(1, "method", Text{"common"})).bytes;
    if (!value_.number() || digits < 0 || digits > 20) return context_.Cannot("round so", value_);
    double number = *value_.number();
    if (method == "common") {
      if (value_.integer()) return value_;
      const std::string rounded = absl::StrFormat("%.*f", static_cast<int>(digits), number);
      return absl::SimpleAtod(rounded, &number) ? number : value_;
    }
    const double scale = std::pow(10, digits);
    return (method == "ceil" ? std::ceil(number * scale) : std::floor(number * scale)) / scale;
  }

  // Of lists and dicts.

  Value Count() { return Length(context_, value_); }
  Value ToList() { return context_.NewList(Items()); }
  Value Attribute() {
    return GetAttribute(context_, value_, context_.TextOf(Argument(0, "name")).bytes);
  }

  Value FirstOrLast() {
    const Values items = Items();
    if (items.empty()) return {};
    return name_ == "first" ? items.front() : items.back();
  }

  Value Reverse() {
    if (value_.Is<Text>()) {
      return GetSlice(context_, value_, std::array<Value, 3>{None(), None(), int64_t{-1}});
    }
    const Values items = Items();
    const std::vector<Value> reversed(items.rbegin(), items.rend());
    if (value_.Is<Generator>()) return context_.NewList(reversed);
    return context_.NewGenerator(reversed);
  }

  Value JoinItems() {
    return Join(context_, Picked(Argument(1, "attribute")), ToText(context_, Argument(0, "d")));
  }

  Value Sum() {
    Value sum = Argument(1, "start", int64_t{0});
    for (const Value& item : Picked(Argument(0, "attribute"))) {
      if (context_.ok()) sum = Calculate(context_, "+", sum, item);
    }
    return sum;
  }

  Value Map() {
    std::vector<Value> items;
    if (arguments_.positional().empty()) {
      items = Picked(Argument(0, "attribute"));
      const Value fallback = Argument(0, "default", None());
      for (Value& item : items) {
        if (item.Is<Undefined>() && !fallback.Is<None>()) item = fallback;
      }
    } else {
      const std::string_view filter = context_.TextOf(arguments_.values[0]).bytes;
      const Arguments others = {arguments_.values.subspan(1), arguments_.keywords};
      for (const Value& item : ItemsIfAny()) {
        items.push_back(ApplyFilter(context_, filter, item, others));
      }
    }
    return context_.NewGenerator(items);
  }

  // select, reject, selectattr and rejectattr.
  Value Select() {
    const bool by_attribute = name_.ends_with("attr");
    Values test = arguments_.positional();
    if (by_attribute && test.empty()) return context_.Fail(name_, " needs an attribute");
    const Value attribute = by_attribute ? test[0] : Value();
    test = test.subspan(by_attribute ? 1 : 0);
    std::vector<Value> kept;
    for (const Value& item : ItemsIfAny()) {
      const Value tested = Pick(item, attribute);
      const bool holds = test.empty() ? tested.IsTrue()
                                      : ApplyTest(context_, context_.TextOf(test[0]).bytes, tested,
                                                  test.subspan(1));
      if (holds == name_.starts_with("select")) kept.push_back(item);
    }
    return context_.NewGenerator(kept);
  }

  Value Pairs() {
    if (value_.Is<Undefined>()) return context_.NewGenerator({});
    return context_.NewGenerator(PairsOfDict());
  }

  Value Sort() {
    return Sorted(Keyed(Items(), Argument(2, "attribute"), Argument(1, "case_sensitive")),
                  Argument(0, "reverse").IsTrue());
  }

  Value DictSort() {
    const bool by_value = AreEqual(context_, Argument(1, "by"), Text{"value"});
    return Sorted(Keyed(PairsOfDict(), int64_t{by_value ? 1 : 0}, Argument(0, "case_sensitive")),
                  Argument(2, "reverse").IsTrue());
  }

  Value Extreme() {
    const Value sorted =
        Sorted(Keyed(Items(), Argument(1, "attribute"), Argument(0, "case_sensitive")),
               /*reverse=*/name_ == "max");
    return GetItem(context_, sorted, int64_t{0});
  }

  Value Unique() {
    std::vector<Member> seen;
    std::vector<Value> kept;
    for (const Member& item :
         Keyed(Items(), Argument(1, "attribute"), Argument(0, "case_sensitive"))) {
      if (FindMember(context_, {seen.data(), seen.size()}, item.key) != nullptr) continue;
      seen.push_back(item);
      kept.push_back(item.value);
    }
    return context_.NewGenerator(kept);
  }

 private:
  Value Argument(size_t position, std::string_view keyword, Value fallback = {}) const {
    return arguments_.Get(position, keyword, fallback);
  }

  Text AsText() { return ToText(context_, value_); }

  std::optional<double> AsNumber() {
    if (value_.Is<Undefined>()) context_.Cannot("take as a number", value_);
    const Text* text = value_.As<Text>();
    if (text == nullptr || !context_.Spend(text->bytes.size())) return value_.number();
    double number = 0;
    return absl::SimpleAtod(text->bytes, &number) ? std::optional(number) : std::nullopt;
  }

  // A string, or that many spaces.
  std::string Margin(const Value& width) {
    const Value margin = width.Is<Text>() ? width : Calculate(context_, "*", Text{" "}, width);
    const std::string_view bytes = context_.TextOf(margin).bytes;
    return std::string(context_.Spend(bytes.size()) ? bytes : "");
  }

  Values Items() {
    const Values items = Iterate(context_, value_).items();
    const bool reads_all = name_ != "first" && name_ != "last";
    return context_.Spend(reads_all ? 8 * items.size() : 0) ? items : Values();
  }

  // Some filters take none for an empty list.
  Values ItemsIfAny() { return value_.IsTrue() ? Items() : Values(); }

  Values PairsOfDict() {
    return Iterate(context_, CallMethod(context_, "items", context_.DictOf(value_), {})).items();
  }

  // `attribute` is an index or a path such as "function.name". Without one, the item itself.
  Value Pick(Value item, const Value& attribute) {
    if (attribute.Is<Undefined, None>() || !context_.ok()) return item;
    const Text* path = attribute.As<Text>();
    if (path == nullptr) return GetItem(context_, item, attribute);
    context_.Spend(8 * path->bytes.size());
    if (absl::StrContains(path->bytes, ',')) context_.Fail("several attributes are not supported");
    for (const std::string_view part : absl::StrSplit(path->bytes, '.')) {
      int64_t index = 0;
      item = GetItem(context_, item, absl::SimpleAtoi(part, &index) ? Value(index) : Text{part});
    }
    return item;
  }

  std::vector<Value> Picked(const Value& attribute) {
    std::vector<Value> picked;
    for (const Value& item : name_ == "map" ? ItemsIfAny() : Items()) {
      picked.push_back(Pick(item, attribute));
    }
    return picked;
  }

  std::vector<Member> Keyed(Values items, const Value& attribute, const Value& case_sensitive) {
    std::vector<Member> keyed;
    for (const Value& item : items) {
      const Value key = Pick(item, attribute);
      const bool folds = key.Is<Text>() && !case_sensitive.IsTrue();
      keyed.push_back({folds ? CallMethod(context_, "lower", key, {}) : key, item});
    }
    return keyed;
  }

  Value Sorted(std::vector<Member> keyed, bool reverse) {
    SortByKey(context_, keyed, reverse);
    std::vector<Value> items;
    items.reserve(keyed.size());
    for (const Member& member : keyed) items.push_back(member.value);
    return context_.NewList(items);
  }

  Context& context_;
  std::string_view name_;
  const Value& value_;
  const Arguments& arguments_;
};

}  // namespace

Value ApplyFilter(Context& context, std::string_view name, const Value& value,
                  const Arguments& arguments) {
  using F = FilterCall;
  static const absl::flat_hash_map<std::string_view, Value (F::*)()> kFilters = {
      {"abs", &F::Abs},           {"attr", &F::Attribute},   {"capitalize", &F::Method},
      {"count", &F::Count},       {"d", &F::Default},        {"default", &F::Default},
      {"dictsort", &F::DictSort}, {"e", &F::Escape},         {"escape", &F::Escape},
      {"first", &F::FirstOrLast}, {"float", &F::Float},      {"format", &F::Format},
      {"indent", &F::Indent},     {"int", &F::Int},          {"items", &F::Pairs},
      {"join", &F::JoinItems},    {"last", &F::FirstOrLast}, {"length", &F::Count},
      {"list", &F::ToList},       {"lower", &F::Method},     {"map", &F::Map},
      {"max", &F::Extreme},       {"min", &F::Extreme},      {"reject", &F::Select},
      {"rejectattr", &F::Select}, {"replace", &F::Replace},  {"reverse", &F::Reverse},
      {"round", &F::Round},       {"safe", &F::Safe},        {"select", &F::Select},
      {"selectattr", &F::Select}, {"sort", &F::Sort},        {"string", &F::String},
      {"sum", &F::Sum},           {"title", &F::Title},      {"tojson", &F::Json},
      {"trim", &F::Method},       {"unique", &F::Unique},    {"upper", &F::Method}};
  const auto step = context.Step();
  if (!context.Spend(name.size())) return {};
  const auto filter = kFilters.find(name);
  if (filter == kFilters.end()) {
    return context.Fail("the filter ", Json(name).Brief(), " is not supported");
  }
  return (FilterCall(context, name, value, arguments).*filter->second)();
}

}  // namespace weft::trainer::jinja
