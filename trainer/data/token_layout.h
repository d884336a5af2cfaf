// The formats of token files: llm.c's, Megatron's, NumPy's, and nanoGPT's, which has no header.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "trainer/config/data_format.h"

namespace weft::trainer {

// Names the tokenizer of a file that `weft tokenize` wrote. The file's ids are below `count`, so
// it suits any tokenizer with this VocabularyDigest(count), such as one with tokens added later.
struct VocabularyMark {
  int32_t count = 0;
  uint64_t digest = 0;
};

// How a file stores its tokens.
struct TokenLayout {
  int64_t header_bytes = 0;
  int64_t token_bytes = 1;
  bool is_signed = false;
  bool is_big_endian = false;
  std::optional<VocabularyMark> vocabulary;
};

// Reads only enough of `bytes`, the file at `path`, to tell its format and check its size. `type`
// is for a file with no header. kAuto takes it as uint16, and fails if it looks otherwise.
absl::StatusOr<TokenLayout> DetectTokenLayout(const std::string& path, std::string_view bytes,
                                              TokenType type, int64_t vocab_size);

// `bytes` start after the header.
int64_t LoadToken(std::string_view bytes, int64_t index, const TokenLayout& layout);

inline constexpr int64_t kLlmcHeaderBytes = 1024;
std::string LlmcHeader(int64_t token_bytes, int64_t count, const VocabularyMark& vocabulary,
                       bool is_shard);
// Whether `weft tokenize` wrote the file as one of several.
bool IsLlmcShard(std::string_view file);
std::optional<VocabularyMark> VocabularyMarkOf(std::string_view file);

}  // namespace weft::trainer
