#include "trainer/data/tokenizer/chat/jinja/lexer.h"

#include <algorithm>
#include <charconv>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "autograd/base/status.h"
#include "trainer/data/tokenizer/unicode.h"

namespace weft::trainer::jinja {
namespace {

constexpr size_t kMaxSourceBytes = 1 << 20;
// This bounds the depth of a chain such as a + b + c.
constexpr size_t kMaxTagTokens = 2048;

class Lexer {
 public:
  explicit Lexer(std::string_view source) : source_(source), rest_(source) {}

  absl::StatusOr<std::vector<Token>> Run() {
    while (!rest_.empty()) {
      size_t tag = rest_.find('{');
      while (tag != rest_.npos && rest_.substr(tag + 1, 1).find_first_of("{%#") != 0) {
        tag = rest_.find('{', tag + 1);
      }
      TakeTextBefore(tag);
      if (tag == rest_.npos) break;
      const absl::Status status = TakeTag();
      if (!status.ok()) return WithContext(status, absl::StrCat("line ", tokens_.back().line));
    }
    Add(Token::Kind::kEnd, "");
    return std::move(tokens_);
  }

 private:
  void Add(Token::Kind kind, std::string_view text) {
    const size_t offset = source_.size() - rest_.size();
    line_ +=
        static_cast<int>(std::ranges::count(source_.substr(counted_, offset - counted_), '\n'));
    counted_ = offset;
    tokens_.push_back({kind, std::string(text), line_});
  }

  std::string_view Take(size_t size) {
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  // Without the white space that the tag at `tag` strips.
  void TakeTextBefore(size_t tag) {
    const bool starts_line = rest_.size() == source_.size() || *(rest_.data() - 1) == '\n';
    std::string_view text = Take(tag);
    const std::string_view sign = rest_.empty() ? "+" : rest_.substr(2, 1);
    if (sign == "-") {
      text = StripBack(text, IsSpace);
    } else if (sign != "+" && rest_[1] != '{') {
      const std::string_view unindented =
          StripBack(text, [](char32_t c) { return c != '\n' && IsSpace(c); });
      if (unindented.empty() ? starts_line : unindented.ends_with('\n')) text = unindented;
    }
    Add(Token::Kind::kText, text);
  }

  // With the white space that it strips.
  bool TakeCloser(std::string_view closer, bool trims_line) {
    const char sign = rest_.empty() ? '\0' : rest_[0];
    const bool has_sign = sign == '-' || (sign == '+' && closer != "}}");
    if (!rest_.substr(has_sign ? 1 : 0).starts_with(closer)) return false;
    Take(has_sign ? 3 : 2);
    if (sign == '-') rest_ = StripFront(rest_, IsSpace);
    if (!has_sign && trims_line) absl::ConsumePrefix(&rest_, "\n");
    return true;
  }

  // The length of `{% keyword` at the start of `text`, up to its closer, or else 0.
  static size_t BareTagSize(std::string_view text, std::string_view keyword) {
    std::string_view rest = text;
    if (!absl::ConsumePrefix(&rest, "{%")) return 0;
    if (rest.starts_with('-') || rest.starts_with('+')) rest.remove_prefix(1);
    rest = StripFront(rest, IsSpace);
    if (!absl::ConsumePrefix(&rest, keyword)) return 0;
    rest = StripFront(rest, IsSpace);
    const bool closes =
        rest.starts_with("%}") || rest.starts_with("-%}") || rest.starts_with("+%}");
    return closes ? text.size() - rest.size() : 0;
  }

  absl::Status TakeRaw() {
    Take(BareTagSize(rest_, "raw"));
    TakeCloser("%}", /*trims_line=*/false);
    size_t end = rest_.find("{%");
    while (end != rest_.npos && BareTagSize(rest_.substr(end), "endraw") == 0) {
      end = rest_.find("{%", end + 1);
    }
    if (end == rest_.npos) return InvalidArgument("lacks an endraw");
    TakeTextBefore(end);
    Take(BareTagSize(rest_, "endraw"));
    TakeCloser("%}", /*trims_line=*/true);
    return absl::OkStatus();
  }

  absl::Status TakeTag() {
    if (BareTagSize(rest_, "raw") > 0) return TakeRaw();
    const std::string_view opener = Take(2);
    if (rest_.starts_with('-') || rest_.starts_with('+')) Take(1);
    if (opener == "{#") {
      while (!TakeCloser("#}", /*trims_line=*/true)) {
        if (Take(1).empty()) return InvalidArgument("a comment is not closed");
      }
      return absl::OkStatus();
    }
    Add(Token::Kind::kSymbol, opener);
    const std::string_view closer = opener == "{{" ? "}}" : "%}";
    const size_t limit = tokens_.size() + kMaxTagTokens;
    for (int braces = 0; tokens_.size() <= limit;) {
      rest_ = StripFront(rest_, IsSpace);
      if (rest_.empty()) return InvalidArgument("a tag is not closed");
      if (braces == 0 && TakeCloser(closer, /*trims_line=*/closer == "%}")) {
        Add(Token::Kind::kSymbol, closer);
        return absl::OkStatus();
      }
      braces += (rest_[0] == '{' ? 1 : 0) - (rest_[0] == '}' ? 1 : 0);
      WEFT_RETURN_IF_ERROR(TakeWord());
    }
    return InvalidArgument("a tag is not closed within ", kMaxTagTokens, " words");
  }

  absl::Status TakeWord() {
    if (rest_[0] == '"' || rest_[0] == '\'') return TakeString();
    if (absl::ascii_isdigit(rest_[0])) {
      Add(Token::Kind::kNumber, absl::StrReplaceAll(Take(NumberSize()), {{"_", ""}}));
      return absl::OkStatus();
    }
    const auto in_name = [](char32_t c) {
      return c >= 0x80 ? !IsSpace(c) : c == '_' || absl::ascii_isalnum(c);
    };
    size_t size = rest_.size() - StripFront(rest_, in_name).size();
    for (const std::string_view pair : {"==", "!=", "<=", ">=", "//", "**"}) {
      if (rest_.starts_with(pair)) size = 2;
    }
    Add(Token::Kind::kSymbol, Take(std::max<size_t>(size, 1)));
    return absl::OkStatus();
  }

  size_t NumberSize() const {
    const auto after_digits = [&](size_t from) {
      return std::min(rest_.find_first_not_of("0123456789_", from), rest_.size());
    };
    const auto is_one_of = [&](size_t at, std::string_view set) {
      return at < rest_.size() && absl::StrContains(set, rest_[at]);
    };
    size_t size = after_digits(0);
    if (*(rest_.data() - 1) == '.') return size;  // In rows.0.1, each number is an index.
    if (is_one_of(size, ".") && after_digits(size + 1) > size + 1) size = after_digits(size + 1);
    const size_t exponent = size + (is_one_of(size + 1, "+-") ? 2 : 1);
    return is_one_of(size, "eE") && after_digits(exponent) > exponent ? after_digits(exponent)
                                                                      : size;
  }

  absl::Status TakeString() {
    const std::string_view quote = Take(1);
    std::string text;
    for (std::string_view next = Take(1); next != quote; next = Take(1)) {
      if (rest_.empty()) return InvalidArgument("a tag is not closed");
      if (next == "\\") {
        WEFT_RETURN_IF_ERROR(TakeEscape(text));
      } else {
        text += next;
      }
    }
    Add(Token::Kind::kString, text);
    return absl::OkStatus();
  }

  absl::Status TakeEscape(std::string& text) {
    constexpr std::string_view kLetters = R"(abfnrtv\'")";
    constexpr std::string_view kMeanings = "\a\b\f\n\r\t\v\\'\"";
    const char letter = rest_[0];
    uint32_t code = 0;
    if (const size_t known = kLetters.find(letter); known < kLetters.size()) {
      Take(1);
      text += kMeanings[known];
    } else if (letter >= '0' && letter <= '7') {
      const std::string_view digits = rest_.substr(0, 3);
      Take(std::from_chars(digits.data(), digits.data() + digits.size(), code, 8).ptr -
           digits.data());
      text += EncodeUtf8(code);
    } else if (const size_t width = std::string_view("xuU").find(letter); width < 3) {
      Take(1);
      const std::string_view digits = Take(size_t{2} << width);
      const char* begin = digits.data();
      const char* end = begin + digits.size();
      if (std::from_chars(begin, end, code, 16).ptr != end || code > 0x10FFFF ||
          (code >= 0xD800 && code < 0xE000)) {
        return InvalidArgument("a string has an escape that is no character");
      }
      text += EncodeUtf8(code);
    } else if (letter == 'N') {
      return InvalidArgument("the escape \\N is not supported");
    } else if (!absl::ConsumePrefix(&rest_, "\n")) {
      text += '\\';
    }
    return absl::OkStatus();
  }

  std::string_view source_;
  std::string_view rest_;
  std::vector<Token> tokens_;
  int line_ = 1;  // Of the byte at `counted_`.
  size_t counted_ = 0;
};

}  // namespace

bool IsSpace(char32_t character) {
  if (character > ' ') return character >= 0x80 && IsWhiteSpace(character);
  return character >= 0x1C || (character >= '\t' && character <= '\r');
}

absl::StatusOr<std::vector<Token>> Lex(std::string_view source) {
  if (source.size() > kMaxSourceBytes) return InvalidArgument("is over 1 MiB long");
  if (ValidUtf8Bytes(source) < source.size()) return InvalidArgument("is not valid UTF-8");
  const std::string unified = absl::StrReplaceAll(source, {{"\r\n", "\n"}, {"\r", "\n"}});
  return Lexer(absl::StripSuffix(unified, "\n")).Run();
}

}  // namespace weft::trainer::jinja
