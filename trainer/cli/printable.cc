#include "trainer/cli/printable.h"

#include <utility>

#include "trainer/data/tokenizer/unicode.h"

namespace weft::trainer {
namespace {

constexpr std::string_view kReplacement = "\uFFFD";

bool IsPrintable(std::string_view character) {
  return character == "\n" || character == "\t" || !IsControl(PopFront(character));
}

}  // namespace

std::string PrintableText::Add(std::string_view bytes) {
  std::string shown;
  for (const char byte : bytes) {
    if (!ContinuesUtf8(byte)) shown += Finish();
    pending_ += byte;
    if (ValidUtf8Bytes(pending_) == pending_.size())
      shown += IsPrintable(pending_) ? std::exchange(pending_, "") : Finish();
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

}  // namespace weft::trainer
