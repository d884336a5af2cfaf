// The few facts about Unicode that tokenizing needs. Except for ValidUtf8Bytes, text must be valid.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"

namespace weft::trainer {

// The length of the longest start of `bytes` that is UTF-8.
size_t ValidUtf8Bytes(std::string_view bytes);

inline bool ContinuesUtf8(char byte) { return (static_cast<unsigned char>(byte) & 0xC0) == 0x80; }

// Removes the first or last character of `text`, which is not empty, and returns it.
char32_t PopFront(std::string_view& text);
char32_t PopBack(std::string_view& text);

std::string EncodeUtf8(char32_t character);

bool IsControl(char32_t character);
bool IsWhiteSpace(char32_t character);
// What \w matches in Unicode's own definition.
bool IsWordCharacter(char32_t character);

std::string_view StripFront(std::string_view text, absl::FunctionRef<bool(char32_t)> strips);
std::string_view StripBack(std::string_view text, absl::FunctionRef<bool(char32_t)> strips);

std::string ToNfc(std::string_view text);

}  // namespace weft::trainer
