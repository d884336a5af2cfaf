// Byte-pair encoding: a word starts as its bytes, and neighbours merge in a fixed order.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "trainer/io/json.h"

namespace weft::trainer {

// Thread-safe.
class Bpe {
 public:
  // From the `model` of tokenizer.json.
  static absl::StatusOr<Bpe> Parse(const Json& json);

  void AppendWord(std::string_view word, std::vector<int32_t>& ids) const;

  int32_t size() const { return static_cast<int32_t>(ids_.size()); }
  // By the vocabulary's own spelling, in which a space is "Ġ".
  std::optional<int32_t> Find(std::string_view spelling) const;
  // The bytes of each token, by id.
  std::vector<std::string> Texts() const;

 private:
  static constexpr int32_t kNone = -1;

  struct Merge {
    int32_t rank;  // The lowest goes first.
    int32_t id;
  };

  absl::Status ParseVocabulary(const Json& json);
  absl::Status AddMerge(const Json& json, int32_t rank);
  std::vector<int32_t> ByteTokens(std::string_view word) const;

  absl::flat_hash_map<std::string, int32_t> ids_;
  absl::flat_hash_map<std::pair<int32_t, int32_t>, Merge> merges_;
  std::array<int32_t, 256> byte_ids_{};
  int32_t unknown_ = kNone;  // For a byte without a token, which is otherwise left out.
  bool fuses_unknown_ = false;
  bool prefers_whole_words_ = false;
};

}  // namespace weft::trainer
