// What settings files have in common: names that may be mistyped, and sizes with units.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "trainer/io/json.h"

namespace weft::trainer {

// The name in `known` that `typed` is probably a mistake for: a letter or two apart, with a word
// more or less ("batch_size" for "batch"), or in the wrong section. Names are "key" or
// "section.key". Absent if none is that close.
std::optional<std::string_view> ClosestName(std::string_view typed,
                                            std::span<const std::string_view> known);

// "; did you mean NAME?" with that name, or else nothing.
std::string DidYouMean(std::string_view typed, std::span<const std::string_view> known);

// "6GiB", "1.5 GB" or 4096: at least one byte. As in Slurm and Docker, a bare "G" is binary.
std::optional<int64_t> ParseByteCount(const Json& json);

}  // namespace weft::trainer
