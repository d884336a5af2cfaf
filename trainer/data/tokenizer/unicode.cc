#include "trainer/data/tokenizer/unicode.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <utility>

#include "glog/logging.h"

namespace weft::trainer {
namespace {

bool IsAscii(char byte) { return static_cast<unsigned char>(byte) < 0x80; }

const uint8_t* Unsigned(std::string_view text) {
  return reinterpret_cast<const uint8_t*>(text.data());
}

}  // namespace

size_t ValidUtf8Bytes(std::string_view bytes) {
  size_t at = 0;
  while (at < bytes.size()) {
    int32_t character = 0;
    const std::string_view rest = bytes.substr(at);
    const ptrdiff_t size =
        IsAscii(rest[0]) ? 1 : utf8proc_iterate(Unsigned(rest), std::ssize(rest), &character);
    if (size < 0) break;
    at += size;
  }
  return at;
}

char32_t PopFront(std::string_view& text) {
  int32_t character = 0;
  const ptrdiff_t size = utf8proc_iterate(Unsigned(text), std::ssize(text), &character);
  CHECK_GT(size, 0);
  text.remove_prefix(size);
  return character;
}

char32_t PopBack(std::string_view& text) {
  size_t start = text.size() - 1;
  while (start > 0 && ContinuesUtf8(text[start])) --start;
  std::string_view last = text.substr(start);
  text = text.substr(0, start);
  return PopFront(last);
}

std::string EncodeUtf8(char32_t character) {
  std::array<uint8_t, 4> bytes{};
  const ptrdiff_t size = utf8proc_encode_char(static_cast<int32_t>(character), bytes.data());
  return {bytes.begin(), bytes.begin() + size};
}

bool IsControl(char32_t character) {
  return utf8proc_category(static_cast<int32_t>(character)) == UTF8PROC_CATEGORY_CC;
}

bool IsWhiteSpace(char32_t character) {
  const utf8proc_category_t category = utf8proc_category(static_cast<int32_t>(character));
  return (character >= U'\t' && character <= U'\r') || character == 0x85 ||
         (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

bool IsWordCharacter(char32_t character) {
  // The joiners, and letters in circles and squares, which are symbols by category.
  constexpr auto kOthers = std::to_array<std::pair<char32_t, char32_t>>({{0x200C, 0x200D},
                                                                         {0x24B6, 0x24E9},
                                                                         {0x1F130, 0x1F149},
                                                                         {0x1F150, 0x1F169},
                                                                         {0x1F170, 0x1F189}});
  const utf8proc_category_t category = utf8proc_category(static_cast<int32_t>(character));
  return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL) ||
         category == UTF8PROC_CATEGORY_PC || std::ranges::any_of(kOthers, [&](const auto& range) {
           return character >= range.first && character <= range.second;
         });
}

std::string_view StripFront(std::string_view text, absl::FunctionRef<bool(char32_t)> strips) {
  for (std::string_view rest = text; !rest.empty() && strips(PopFront(rest));) text = rest;
  return text;
}

std::string_view StripBack(std::string_view text, absl::FunctionRef<bool(char32_t)> strips) {
  for (std::string_view rest = text; !rest.empty() && strips(PopBack(rest));) text = rest;
  return text;
}

// ASCII is normal already, and never joins what is before it. So only the runs of other characters
// are normalized, each with the character before it.
std::string ToNfc(std::string_view text) {
  std::string normal;
  normal.reserve(text.size());
  while (true) {
    const auto other = std::ranges::find_if_not(text, IsAscii);
    if (other == text.end()) return normal.append(text);
    const size_t begin = std::max<ptrdiff_t>(other - text.begin() - 1, 0);
    const size_t end = std::find_if(other, text.end(), IsAscii) - text.begin();
    uint8_t* composed = nullptr;
    const ptrdiff_t size =
        utf8proc_map(Unsigned(text.substr(begin)), static_cast<ptrdiff_t>(end - begin), &composed,
                     static_cast<utf8proc_option_t>(UTF8PROC_STABLE | UTF8PROC_COMPOSE));
    const std::unique_ptr<uint8_t, decltype(&std::free)> owner(composed, std::free);
    CHECK_GE(size, 0) << utf8proc_errmsg(size);
    normal.append(text.substr(0, begin)).append(reinterpret_cast<const char*>(composed), size);
    text.remove_prefix(end);
  }
}

}  // namespace weft::trainer
