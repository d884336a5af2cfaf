#include "trainer/data/tokenizer/chat/words.h"

#include <algorithm>

#include "absl/strings/ascii.h"

namespace weft::trainer {

std::string_view FirstWord(std::string_view text) {
  constexpr size_t kLongestTag = 80;
  if (text.starts_with('<') || text.starts_with('[')) {
    const std::string_view stops = text[0] == '<' ? "><\n " : "][\n ";
    const size_t stop = text.substr(0, kLongestTag).find_first_of(stops, 1);
    if (stop != text.npos && stop > 1 && text[stop] == stops[0]) return text.substr(0, stop + 1);
  }
  const auto is_letter = [](char c) { return absl::ascii_isalnum(c) || !absl::ascii_isascii(c); };
  const size_t letters = std::ranges::find_if_not(text, is_letter) - text.begin();
  return text.substr(0, std::max<size_t>(letters, 1));
}

std::string_view LastWord(std::string_view text) {
  std::string_view word;
  for (; !text.empty(); text.remove_prefix(word.size())) word = FirstWord(text);
  return word;
}

bool IsTag(std::string_view word) { return word.size() > 2 && (word[0] == '<' || word[0] == '['); }

size_t CommonWords(std::string_view a, std::string_view b) {
  size_t size = 0;
  while (size < a.size()) {
    const std::string_view word = FirstWord(a.substr(size));
    if (word != FirstWord(b.substr(size))) break;
    size += word.size();
  }
  return size;
}

std::string_view ThroughLeadingTag(std::string_view text) {
  const std::string_view rest = absl::StripLeadingAsciiWhitespace(text);
  const std::string_view word = FirstWord(rest);
  return text.substr(0, IsTag(word) ? text.size() - rest.size() + word.size() : 0);
}

}  // namespace weft::trainer
