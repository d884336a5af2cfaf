// Text to tokens and back, as Hugging Face's `tokenizers` does it for BPE: byte-level, as GPT-2's
// is, or of the SentencePiece kind, as Llama 2's is.
//
//   auto tokenizer = Tokenizer::Open("gpt2");
//   auto ids = Encoder(*tokenizer).Encode("Hello, world");
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/inlined_vector.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace weft::trainer {

// Thread-safe; copies share their tables.
class Tokenizer {
 public:
  // What a tokenizer and its chat template are read from, besides config.json's eos_token_id.
  static constexpr auto kFiles = std::to_array<std::string_view>(
      {"tokenizer.json", "tokenizer_config.json", "added_tokens.json", "special_tokens_map.json",
       "chat_template.jinja"});

  // From a model's folder. Whatever would change the ids and is not supported is refused by name.
  static absl::StatusOr<Tokenizer> Open(const std::string& folder);

  // For a model that has none: each byte is a token.
  static Tokenizer Bytes();

  // What the post-processor puts before a text, as Llama 3 does its BOS.
  std::span<const int32_t> prefix() const;
  // Whether `ids` start with that already, as when their text spelled it out.
  bool HasPrefix(std::span<const int32_t> ids) const;
  // Puts it before `ids`, unless they have it.
  void AddPrefix(std::vector<int32_t>& ids) const;
  // The tokenizer's eos_token, or else the first in config.json.
  std::optional<int32_t> end_of_text() const;
  std::optional<int32_t> FindAdded(std::string_view text) const;
  // Whether `text` holds a token such as <|im_end|>, which a model takes for a control signal.
  bool SpellsSpecialToken(std::string_view text) const;

  // One more than the largest id.
  int32_t size() const;
  // A token's bytes, which may be part of a character. Empty if there is no such token.
  std::string_view Decode(int32_t id) const;
  std::string Decode(std::span<const int32_t> ids) const;
  // The same for a text's first token, less any space that encoding puts before a text.
  std::string_view DecodeFirst(int32_t id) const;
  // Equal for two tokenizers whose first `count` ids stand for the same bytes. Token files keep
  // it, so it must never change.
  uint64_t VocabularyDigest(int32_t count) const;

 private:
  friend class Encoder;
  class Tables;

  explicit Tokenizer(std::shared_ptr<const Tables> tables) : tables_(std::move(tables)) {}

  std::shared_ptr<const Tables> tables_;
};

// Remembers the words that it has met, so each thread needs its own.
class Encoder {
 public:
  // For `Append`: some token that is not an added one.
  static constexpr int32_t kOrdinaryToken = -1;

  explicit Encoder(Tokenizer tokenizer) : tokenizer_(std::move(tokenizer)) {}

  const Tokenizer& tokenizer() const { return tokenizer_; }

  // Adds no special tokens, but finds those that the text spells out. Fails unless it is UTF-8.
  // A text that continues another gives that one's last token as `previous`. It then gets a space
  // before it only if it would in the two together.
  absl::Status Append(std::string_view text, std::vector<int32_t>& ids,
                      std::optional<int32_t> previous = std::nullopt);
  absl::StatusOr<std::vector<int32_t>> Encode(std::string_view text);

  // A place at or after `from` where `text` can be cut in two without changing its tokens, even if
  // more text follows. The second part continues from `kOrdinaryToken`. Nothing if there is none.
  std::optional<size_t> FindCut(std::string_view text, size_t from);

 private:
  void AppendWord(std::string_view word, std::vector<int32_t>& ids);
  void AppendPart(std::string_view part, std::vector<int32_t>& ids);
  bool CutChangesNothing(std::string_view text, size_t cut);

  Tokenizer tokenizer_;
  absl::flat_hash_map<std::string, absl::InlinedVector<int32_t, 4>> known_words_;
};

}  // namespace weft::trainer
