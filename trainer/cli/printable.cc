#include "trainer/cli/printable.h"

#include <bit>
#include <cstdint>
#include <utility>

namespace weft {
namespace {

constexpr std::string_view kReplacement = "\xef\xbf\xbd";

int LeadingOnes(char byte) { return std::countl_one(static_cast<uint8_t>(byte)); }

bool IsPrintable(std::string_view character) {
  constexpr uint32_t kLeast[] = {0, 0x20, 0xa0, 0x800,
                                 0x10000};  // By length; below 0xa0 are controls.
  uint32_t code = static_cast<uint8_t>(character[0]) & (0x7f >> LeadingOnes(character[0]));
  for (const char byte : character.substr(1)) code = code << 6 | (byte & 0x3f);
  if (code == 0x7f || code > 0x10ffff || (code >= 0xd800 && code < 0xe000)) return false;
  return code >= kLeast[character.size()] || character == "\n" || character == "\t";
}

}  // namespace

std::string PrintableText::Add(std::string_view bytes) {
  std::string shown;
  for (const char byte : bytes) {
    if (LeadingOnes(byte) != 1) shown += Finish();
    pending_ += byte;
    const int length = LeadingOnes(pending_[0]);
    if (length == 1 || length > 4) {
      shown += Finish();
    } else if (std::ssize(pending_) >= length) {
      shown += IsPrintable(pending_) ? std::exchange(pending_, "") : Finish();
    }
  }
  return shown;
}

std::string PrintableText::Finish() {
  return std::string(std::exchange(pending_, "").empty() ? "" : kReplacement);
}

std::string Printable(std::string_view bytes) {
  PrintableText text;
  const std::string shown = text.Add(bytes);
  return shown + text.Finish();
}

}  // namespace weft
