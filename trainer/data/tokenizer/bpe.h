// Byte-pair encoding: a word starts as its bytes or its characters, and neighbours merge in a fixed
// order.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "trainer/io/json.h"

namespace weft::trainer {

// Thread-safe.
class Bpe {
 public:
  // From the `model` of tokenizer.json.
  static absl::StatusOr<Bpe> Parse(const Json& json, bool byte_level);

  // The size of the first part of `word` that can be encoded by itself, since no merge could join
  // it to the rest. Without a pre-tokenizer, a whole text is one word, and its parts are short.
  size_t FirstPart(std::string_view word) const;
  void AppendWord(std::string_view word, std::vector<int32_t>& ids) const;

  int32_t size() const { return static_cast<int32_t>(ids_.size()); }
  // By the vocabulary's own spelling, in which a space is "Ġ" or "▁".
  std::optional<int32_t> Find(std::string_view spelling) const;
  // By id: the bytes of each token at the byte level, and otherwise its spelling.
  std::vector<std::string> Texts() const;

 private:
  static constexpr int32_t kNone = -1;

  struct Merge {
    int32_t rank;  // The lowest goes first.
    int32_t id;
  };

  absl::Status ParseVocabulary(const Json& json);
  absl::Status AddMerge(const Json& json, int32_t rank);
  std::vector<int32_t> FirstTokens(std::string_view word) const;

  absl::flat_hash_map<std::string, int32_t> ids_;
  absl::flat_hash_map<std::pair<int32_t, int32_t>, Merge> merges_;
  bool byte_level_ = false;
  // The tokens of one character, by that character. At the byte level, by the byte that it spells.
  absl::flat_hash_map<char32_t, int32_t> character_ids_;
  // The characters on the two sides of each merge. Empty at the byte level.
  absl::flat_hash_set<std::pair<char32_t, char32_t>> joined_characters_;
  // For a character without a token: the tokens of its bytes, such as "<0x0A>", or else the unknown
  // token. Without either it is left out.
  std::array<int32_t, 256> fallback_ids_{};
  int32_t unknown_ = kNone;
  bool fuses_unknown_ = false;
  bool prefers_whole_words_ = false;
};

}  // namespace weft::trainer
