// Tokens such as <|endoftext|>, which are found in the text before it is cut into words.
#pragma once

#include <bitset>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"

namespace weft::trainer {

struct AddedToken {
  std::string text;
  int32_t id = 0;
  bool single_word = false;  // Not next to a letter or digit.
  bool lstrip = false;       // Takes the white space before it.
  bool rstrip = false;       // And after it.
};

// Thread-safe.
class AddedTokens {
 public:
  void Add(AddedToken token);

  // Appends the tokens that `text` spells, the longest where several start together, and calls
  // `between` for the rest.
  absl::Status Encode(std::string_view text, std::vector<int32_t>& ids,
                      absl::FunctionRef<absl::Status(std::string_view)> between) const;

  bool IsAnySpelledIn(std::string_view text) const;
  // Null if none of these has that id.
  const AddedToken* WithId(int32_t id) const;

 private:
  const AddedToken* LongestStarting(std::string_view text) const;

  // A trie, whose root is node 0.
  absl::flat_hash_map<std::pair<size_t, char>, size_t> edges_;
  absl::flat_hash_map<size_t, AddedToken> token_at_;
  absl::flat_hash_map<int32_t, size_t> node_of_id_;
  std::bitset<256> first_bytes_;
};

}  // namespace weft::trainer
