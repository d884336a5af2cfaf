// Files that are one long run of tokens, and the sequences cut from them.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "trainer/data/source.h"
#include "trainer/data/token_cache.h"
#include "trainer/data/token_layout.h"
#include "trainer/io/file.h"

namespace weft::trainer {

class TokenFile {
 public:
  // Maps an llm.c, Megatron, NumPy or nanoGPT file, and reads only enough to tell which and check
  // its size.
  static absl::StatusOr<TokenFile> OpenBinary(const std::string& path, TokenType type,
                                              int64_t vocab_size);

  // What was made of the text in `path` and the files after it.
  static TokenFile OfTokenized(const std::string& path, TokenBytes tokens, int64_t token_bytes) {
    return {path, std::move(tokens), {.token_bytes = token_bytes}, /*is_binary=*/false};
  }

  int64_t size() const {
    return (std::ssize(storage_.bytes()) - layout_.header_bytes) / layout_.token_bytes;
  }

  const std::optional<VocabularyMark>& vocabulary() const { return layout_.vocabulary; }

  uint64_t Fingerprint() const;

  // Fails on a token outside the vocabulary.
  absl::Status Read(int64_t first, int64_t vocab_size, std::span<int32_t> tokens) const;

 private:
  TokenFile(std::string path, TokenBytes storage, TokenLayout layout, bool is_binary)
      : path_(std::move(path)),
        storage_(std::move(storage)),
        layout_(layout),
        is_binary_(is_binary) {}

  std::string_view BytesOf(int64_t first, int64_t count) const;

  std::string path_;
  TokenBytes storage_;
  TokenLayout layout_;
  bool is_binary_;  // From OpenBinary. If it is large, its fingerprint reads only samples.
};

// Files joined end to end. Sequence k is tokens k * seq_len to (k + 1) * seq_len, the last one only
// a target.
class TokenStream final : public SequenceSource {
 public:
  TokenStream(std::vector<TokenFile> files, int64_t seq_len, int64_t vocab_size);

  int64_t num_tokens() const { return starts_.back(); }
  int64_t size() const override { return num_tokens() == 0 ? 0 : (num_tokens() - 1) / seq_len_; }
  uint64_t Fingerprint() const override;
  void AddTo(DataCounts& counts) const override {
    counts.tokens += size() * seq_len_;
    counts.scored += size() * seq_len_;
  }
  std::vector<int64_t> Lengths(int64_t /*index*/) const override { return {seq_len_}; }
  absl::Status Read(int64_t index, std::span<int32_t> inputs,
                    std::span<int32_t> targets) const override;

 private:
  absl::Status ReadTokens(int64_t first, std::span<int32_t> tokens) const;

  std::vector<TokenFile> files_;
  std::vector<int64_t> starts_ = {0};  // Of each file, then the end.
  int64_t seq_len_;
  int64_t vocab_size_;
};

}  // namespace weft::trainer
