// Compares a template's own text a word at a time, so that <|end|> and <|endoftext|> have nothing
// in common. A word is a tag such as those or [INST], a run of letters and digits, or any other
// character.
#pragma once

#include <cstddef>
#include <string_view>

namespace weft::trainer {

std::string_view FirstWord(std::string_view text);
std::string_view LastWord(std::string_view text);
bool IsTag(std::string_view word);

// In bytes.
size_t CommonWords(std::string_view a, std::string_view b);

// The start of `text` through the tag that it starts with, white space apart. Empty if none.
std::string_view ThroughLeadingTag(std::string_view text);

}  // namespace weft::trainer
