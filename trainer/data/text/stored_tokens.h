// Tokens and labels as caches and token files store them: in two bytes if they fit, or else four.
#pragma once

#include <cstdint>
#include <cstring>
#include <span>
#include <string>
#include <string_view>

#include "trainer/data/source.h"

namespace weft::trainer {

// In two bytes, this stands for kUnscoredTarget.
inline constexpr uint16_t kNarrowUnscored = 0xFFFF;

constexpr int64_t BytesPerToken(int64_t vocab_size) {
  return vocab_size <= kNarrowUnscored ? 2 : 4;
}

inline void StoreTokens(std::span<const int32_t> tokens, int64_t token_bytes, std::string& bytes) {
  const size_t start = bytes.size();
  if (token_bytes == 4) {
    bytes.append(reinterpret_cast<const char*>(tokens.data()), tokens.size_bytes());
    return;
  }
  bytes.resize(start + (2 * tokens.size()));
  for (size_t i = 0; i < tokens.size(); ++i) {
    const uint16_t narrow = tokens[i] < 0 ? kNarrowUnscored : tokens[i];
    std::memcpy(&bytes[start + (2 * i)], &narrow, 2);
  }
}

// Fills `tokens` from the start of `bytes`.
inline void LoadTokens(std::string_view bytes, int64_t token_bytes, std::span<int32_t> tokens) {
  for (size_t i = 0; i < tokens.size(); ++i) {
    if (token_bytes == 4) {
      std::memcpy(&tokens[i], &bytes[4 * i], 4);
    } else {
      uint16_t narrow = 0;
      std::memcpy(&narrow, &bytes[2 * i], 2);
      tokens[i] = narrow == kNarrowUnscored ? kUnscoredTarget : narrow;
    }
  }
}

}  // namespace weft::trainer
