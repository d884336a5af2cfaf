#include "trainer/data/tokenizer/chat/jinja/printing.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "trainer/data/tokenizer/chat/jinja/operators.h"
#include "trainer/data/tokenizer/unicode.h"

namespace weft::trainer::jinja {
namespace {

// The fewest digits that read back as `number`, with an exponent only where Python has one.
std::string FloatRepr(double number) {
  if (std::isnan(number)) return "nan";
  const double size = std::abs(number);
  const bool is_plain = size == 0 || (size >= 1e-4 && size < 1e16);
  std::array<char, 64> buffer;
  const auto format = is_plain ? std::chars_format::fixed : std::chars_format::scientific;
  const std::string digits(buffer.data(),
                           std::to_chars(buffer.data(), buffer.data() + 64, number, format).ptr);
  return is_plain && !absl::StrContains(digits, '.') ? digits + ".0" : digits;
}

// Appends `text`, but for the characters for which `escape` gives something.
template <typename Escape>
void AppendEscaped(TextBuilder& out, const Text& text, const Escape& escape) {
  const char* plain = text.bytes.data();
  for (std::string_view rest = text.bytes; !rest.empty();) {
    const char* start = rest.data();
    const std::string escaped = escape(PopFront(rest));
    if (escaped.empty()) continue;
    out.Append(text, {plain, start});
    out.Substitute(text, {start, static_cast<size_t>(rest.data() - start)}, escaped);
    plain = rest.data();
  }
  out.Append(text, text.bytes.substr(plain - text.bytes.data()));
}

// A backslash and a letter for the characters in `set`.
std::string ShortEscape(char32_t c, std::string_view set) {
  constexpr std::string_view kMeanings = "\b\f\n\r\t\\'\"";
  constexpr std::string_view kLetters = R"(bfnrt\'")";
  if (c >= 0x80 || !absl::StrContains(set, static_cast<char>(c))) return "";
  return {'\\', kLetters[kMeanings.find(static_cast<char>(c))]};
}

bool IsPrintable(char32_t c) {
  const std::string_view category = utf8proc_category_string(static_cast<int32_t>(c));
  return c == ' ' || (category[0] != 'C' && category[0] != 'Z');
}

void AppendQuoted(TextBuilder& out, const Text& text) {
  const bool doubled = absl::StrContains(text.bytes, '\'') && !absl::StrContains(text.bytes, '"');
  out.Append(doubled ? "\"" : "'");
  AppendEscaped(out, text, [&](uint32_t c) {
    std::string escaped = ShortEscape(c, doubled ? "\n\r\t\\" : "\n\r\t\\'");
    if (!escaped.empty() || IsPrintable(c)) return escaped;
    if (c < 0x100) return absl::StrFormat("\\x%02x", c);
    return c < 0x10000 ? absl::StrFormat("\\u%04x", c) : absl::StrFormat("\\U%08x", c);
  });
  out.Append(doubled ? "\"" : "'");
}

void AppendRepr(Context& context, TextBuilder& out, const Value& value) {
  const auto step = context.Step();
  if (!context.ok()) return;
  if (const Text* text = value.As<Text>()) {
    AppendQuoted(out, *text);
  } else if (const List* list = value.As<List>()) {
    out.Append(list->is_tuple ? "(" : "[");
    for (const Value& item : list->items()) {
      if (&item != list->first) out.Append(", ");
      AppendRepr(context, out, item);
    }
    if (list->is_tuple && list->size == 1) out.Append(",");
    out.Append(list->is_tuple ? ")" : "]");
  } else if (const Dict* dict = value.As<Dict>()) {
    out.Append("{");
    for (const Member& member : dict->members()) {
      if (&member != dict->first) out.Append(", ");
      AppendRepr(context, out, member.key);
      out.Append(": ");
      AppendRepr(context, out, member.value);
    }
    out.Append("}");
  } else if (value.Is<bool>()) {
    out.Append(value.IsTrue() ? "True" : "False", value.source());
  } else if (value.number()) {
    out.Append(value.Is<double>() ? FloatRepr(*value.number()) : absl::StrCat(*value.integer()),
               value.source());
  } else if (value.Is<None, Undefined>()) {
    out.Append(value.Is<None>() ? "None" : "Undefined", value.source());
  } else {
    context.Cannot("print", value);
  }
}

class JsonWriter {
 public:
  JsonWriter(Context& context, const JsonStyle& style, TextBuilder& out)
      : context_(context), style_(style), out_(out) {}

  void Write(const Value& value) {
    const auto step = context_.Step();
    if (!context_.ok()) return;
    if (const Text* text = value.As<Text>()) {
      WriteString(*text);
    } else if (const List* list = value.As<List>()) {
      WriteEach(list->items(), "[]", [&](const Value& item) { Write(item); });
    } else if (const Dict* dict = value.As<Dict>()) {
      WriteObject(style_.sort_keys ? context_.Keep<Member>(dict->members()) : dict->members());
    } else {
      out_.Append(Scalar(value), value.source());
    }
  }

 private:
  std::string Scalar(const Value& value) {
    if (value.Is<None>()) return "null";
    if (value.Is<bool>()) return value.IsTrue() ? "true" : "false";
    if (value.Is<int64_t>()) return absl::StrCat(*value.integer());
    if (!value.Is<double>()) context_.Cannot("write as JSON", value);
    const double number = value.number().value_or(0);
    if (std::isinf(number)) return number > 0 ? "Infinity" : "-Infinity";
    return std::isnan(number) ? "NaN" : FloatRepr(number);
  }

  void WriteString(const Text& text) {
    out_.Append("\"");
    AppendEscaped(out_, text, [&](uint32_t c) -> std::string {
      if (c >= ' ' && c != '"' && c != '\\' && (c < 0x7F || !style_.ensure_ascii)) return {};
      if (std::string escaped = ShortEscape(c, "\b\f\n\r\t\\\""); !escaped.empty()) return escaped;
      if (c < 0x10000) return absl::StrFormat("\\u%04x", c);
      return absl::StrFormat("\\u%04x\\u%04x", 0xD7C0 + (c >> 10), 0xDC00 + (c & 0x3FF));
    });
    out_.Append("\"");
  }

  void WriteObject(std::span<Member> members) {
    if (style_.sort_keys) SortByKey(context_, members);
    WriteEach(members, "{}", [&](const Member& member) {
      const Text* key = member.key.As<Text>();
      WriteString(key != nullptr ? *key : context_.NewText(Scalar(member.key)));
      out_.Append(style_.colon);
      Write(member.value);
    });
  }

  template <typename Entries, typename WriteOne>
  void WriteEach(const Entries& entries, std::string_view brackets, const WriteOne& write) {
    out_.Append(brackets.substr(0, 1));
    ++depth_;
    for (const auto& entry : entries) {
      if (&entry != entries.data()) out_.Append(style_.comma);
      StartLine();
      write(entry);
    }
    --depth_;
    if (!entries.empty()) StartLine();
    out_.Append(brackets.substr(1));
  }

  void StartLine() {
    if (!style_.indent || !context_.ok()) return;
    out_.Append("\n");
    for (int i = 0; i < depth_; ++i) out_.Append(*style_.indent);
  }

  Context& context_;
  const JsonStyle& style_;
  TextBuilder& out_;
  int depth_ = 0;
};

void AppendConverted(Context& context, TextBuilder& out, std::string_view conversion,
                     const Value& value) {
  int precision = 6;
  const bool is_fixed = conversion == "%f" ||
                        (conversion.size() == 4 && conversion[1] == '.' && conversion[3] == 'f' &&
                         absl::SimpleAtoi(conversion.substr(2, 1), &precision));
  if (conversion == "%s") {
    out.Append(ToText(context, value));
  } else if (conversion == "%r") {
    AppendRepr(context, out, value);
  } else if (conversion == "%d") {
    out.Append(absl::StrCat(context.IntegerOf(value)), value.source());
  } else if (is_fixed && value.number()) {
    out.Append(absl::StrFormat("%.*f", precision, *value.number()), value.source());
  } else {
    context.Fail("the format ", Json(conversion).Brief(), " is not supported for ",
                 value.TypeName());
  }
}

}  // namespace

Text ToText(Context& context, const Value& value) {
  if (value.Is<Text>()) return *value.As<Text>();
  if (value.Is<Undefined>()) return {};
  TextBuilder out(context);
  AppendRepr(context, out, value);
  return out.Build();
}

Text ToJson(Context& context, const Value& value, const JsonStyle& style) {
  TextBuilder out(context);
  JsonWriter(context, style, out).Write(value);
  return out.Build();
}

Text EscapeHtml(Context& context, const Text& text) {
  if (text.is_markup) return text;
  TextBuilder out(context);
  AppendEscaped(out, text, [](char32_t c) -> std::string {
    constexpr std::array kEntities = {"&amp;", "&lt;", "&gt;", "&#39;", "&#34;"};
    const size_t found = std::u32string_view(U"&<>'\"").find(c);
    return found < kEntities.size() ? kEntities[found] : "";
  });
  Text escaped = out.Build();
  escaped.is_markup = true;
  return escaped;
}

Text FormatWithPercent(Context& context, const Text& pattern, Values values) {
  TextBuilder out(context);
  std::string_view rest = pattern.bytes;
  for (size_t at = 0; context.ok() && (at = rest.find('%')) != rest.npos;) {
    out.Append(pattern, rest.substr(0, at));
    rest.remove_prefix(at);
    const size_t letter = std::min(rest.find_first_not_of(".0123456789", 1), rest.size());
    const std::string_view conversion = rest.substr(0, letter + 1);
    rest.remove_prefix(conversion.size());
    if (conversion == "%%") {
      out.Append("%");
    } else if (values.empty()) {
      context.Fail("a format has too few values");
    } else {
      AppendConverted(context, out, conversion, values[0]);
      values = values.subspan(1);
    }
  }
  if (!values.empty()) context.Fail("a format has too many values");
  out.Append(pattern, rest);
  return out.Build();
}

Text FormatWithBraces(Context& context, const Text& pattern, const Arguments& arguments) {
  TextBuilder out(context);
  std::string_view rest = pattern.bytes;
  size_t next = 0;
  for (size_t at = 0; context.ok() && (at = rest.find_first_of("{}")) != rest.npos;) {
    const bool is_doubled = at + 1 < rest.size() && rest[at + 1] == rest[at];
    out.Append(pattern, rest.substr(0, is_doubled ? at + 1 : at));
    const size_t end = is_doubled ? at + 1 : rest.find('}', at + 1);
    if (!is_doubled) {
      const std::string_view field = rest.substr(at + 1, end - at - 1);
      size_t position = 0;
      if (!absl::SimpleAtoi(field, &position)) position = field.empty() ? next++ : SIZE_MAX;
      const Value value = arguments.Get(position, field, Namespace());
      if (end == rest.npos || rest[at] == '}' || value.Is<Namespace>()) {
        context.Fail("the format ", Json(rest.substr(at)).Brief(), " is not supported");
        break;
      }
      out.Append(ToText(context, value));
    }
    rest.remove_prefix(end + 1);
  }
  out.Append(pattern, rest);
  return out.Build();
}

}  // namespace weft::trainer::jinja
