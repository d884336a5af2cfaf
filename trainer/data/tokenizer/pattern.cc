#include "trainer/data/tokenizer/pattern.h"

#include <pcre2.h>

#include <algorithm>
#include <array>
#include <string>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "autograd/base/status.h"
#include "trainer/data/tokenizer/fields.h"

namespace weft::trainer {
namespace {

std::string ErrorText(int code) {
  std::array<char, 256> text{};
  pcre2_get_error_message(code, reinterpret_cast<PCRE2_UCHAR*>(text.data()), text.size());
  return text.data();
}

absl::Status Unsupported(std::string_view syntax) {
  return InvalidArgument("\"", syntax, "\" is not supported");
}

std::string_view Take(std::string_view& text, size_t count) {
  const std::string_view taken = text.substr(0, count);
  text.remove_prefix(taken.size());
  return taken;
}

// Takes one escape from `rest`, and returns PCRE2's spelling of it.
absl::StatusOr<std::string> TranslateEscape(std::string_view& rest) {
  const std::string_view escape = Take(rest, 2);
  const char letter = escape.back();
  // PCRE2's \s has U+180E, which Unicode no longer counts as a space.
  if (letter == 's') return R"(\p{White_Space})";
  if (letter == 'S') return R"(\P{White_Space})";
  if ((letter == 'p' || letter == 'P') && rest.starts_with('{')) {
    const std::string_view name = Take(rest, rest.find('}') + 1);
    // A name longer than a category's is a script. `sc:` keeps PCRE2 from matching the script's
    // extensions too, which Oniguruma does not.
    if (name.size() > 4) return absl::StrCat(escape, "{sc:", name.substr(1));
    return absl::StrCat(escape, name);
  }
  if (letter == 'x' && rest.starts_with('{')) {
    return absl::StrCat(escape, Take(rest, rest.find('}') + 1));
  }
  if (letter == 'u') return absl::StrCat(R"(\x{)", Take(rest, 4), "}");
  if (absl::ascii_isalnum(letter) && !absl::StrContains("dDfnrt", letter)) {
    return Unsupported(escape);
  }
  return std::string(escape);
}

absl::StatusOr<std::string> Translate(std::string_view rest) {
  constexpr auto kGroups =
      std::to_array<std::string_view>({"(?:", "(?i:", "(?=", "(?!", "(?<=", "(?<!", "(?>"});
  const auto starts = [&](std::string_view start) { return rest.starts_with(start); };
  std::string translated;
  bool in_class = false;
  while (!rest.empty()) {
    if (starts("\\")) {
      WEFT_ASSIGN_OR_RETURN(const std::string escape, TranslateEscape(rest));
      translated += escape;
      continue;
    }
    // Oniguruma nests and intersects classes, and takes {n}+ and {n}? as two repeats.
    const bool differs = in_class ? starts("[") || starts("&&")
                                  : starts("}+") || starts("}?") || starts("(*") ||
                                        (starts("(?") && std::ranges::none_of(kGroups, starts));
    if (differs) return Unsupported(rest.substr(0, 3));
    in_class = in_class ? !starts("]") : starts("[");
    translated += Take(rest, 1);
  }
  return translated;
}

}  // namespace

absl::StatusOr<Pattern> Pattern::FromRegex(std::string_view regex) {
  WEFT_ASSIGN_OR_RETURN(const std::string translated, Translate(regex));
  return Compile("(*LF)" + translated, PCRE2_UCP | PCRE2_MULTILINE);
}

absl::StatusOr<Pattern> Pattern::FromLiteral(std::string_view text) {
  return Compile(text, PCRE2_LITERAL);
}

absl::StatusOr<Pattern> Pattern::OfStep(const Json& step) {
  const Json& source = FieldOf(step, "pattern");
  const std::string* regex = FieldOf(source, "Regex").string();
  const std::string* literal = FieldOf(source, "String").string();
  if (regex == nullptr && literal == nullptr) return UnsupportedField(step, "pattern");
  absl::StatusOr<Pattern> pattern = regex != nullptr ? FromRegex(*regex) : FromLiteral(*literal);
  WEFT_RETURN_IF_ERROR(WithContext(pattern.status(), absl::StrCat("pattern ", source.Brief())));
  return pattern;
}

absl::StatusOr<Pattern> Pattern::Compile(std::string_view source, uint32_t options) {
  int error = 0;
  size_t error_offset = 0;
  pcre2_code* code = pcre2_compile(reinterpret_cast<PCRE2_SPTR>(source.data()), source.size(),
                                   options | PCRE2_UTF, &error, &error_offset, nullptr);
  if (code == nullptr) return InvalidArgument(ErrorText(error));
  Pattern pattern;
  pattern.code_.reset(code, pcre2_code_free);
  uint32_t matches_empty = 0;
  pcre2_pattern_info(code, PCRE2_INFO_MATCHEMPTY, &matches_empty);
  if (matches_empty != 0) return InvalidArgument("can match an empty text, which is not supported");
  pattern.is_native_ = pcre2_jit_compile(code, PCRE2_JIT_COMPLETE) == 0;
  return pattern;
}

absl::StatusOr<Pattern::Match> Pattern::Find(std::string_view text, size_t from) const {
  thread_local const std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> kData(
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  const int result = (is_native_ ? pcre2_jit_match : pcre2_match)(
      code_.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), from, PCRE2_NO_UTF_CHECK,
      kData.get(), nullptr);
  if (result == PCRE2_ERROR_NOMATCH) return Match{text.size(), text.size()};
  if (result < 0) return InvalidArgument("the tokenizer's pattern gave up: ", ErrorText(result));
  const size_t* offsets = pcre2_get_ovector_pointer(kData.get());
  return Match{offsets[0], offsets[1]};
}

absl::StatusOr<Replacement> Replacement::Parse(const Json& step) {
  WEFT_ASSIGN_OR_RETURN(Pattern pattern, Pattern::OfStep(step));
  return Replacement{std::move(pattern), std::string(TextField(step, "content"))};
}

absl::StatusOr<std::string> Replacement::Apply(std::string_view text, size_t first_size) const {
  constexpr size_t kMostGrowth = 64;
  std::string replaced;
  for (size_t at = 0; at < text.size();) {
    WEFT_ASSIGN_OR_RETURN(const Pattern::Match match, pattern.Find(text, at));
    replaced += text.substr(at, match.begin - at);
    if (match.begin < match.end) replaced += content;
    if (replaced.size() > kMostGrowth * (first_size + 1))
      return InvalidArgument("the tokenizer makes a text over ", kMostGrowth, " times as long");
    at = match.end;
  }
  return replaced;
}

}  // namespace weft::trainer
