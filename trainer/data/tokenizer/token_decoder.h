// The text of each token in a vocabulary of the SentencePiece kind, such as "▁the" or "<0x0A>".
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "trainer/data/tokenizer/pattern.h"
#include "trainer/io/json.h"

namespace weft::trainer {

// Thread-safe.
class TokenDecoder {
 public:
  // From the `decoder` of tokenizer.json: any Replace, Metaspace and ByteFallback steps, and then
  // perhaps Fuse, and a Strip of the text's first character.
  static absl::StatusOr<TokenDecoder> Parse(const Json& json);

  // A token's bytes, within a text.
  absl::StatusOr<std::string> Decode(std::string_view spelling) const;
  // What is dropped from the start of a text: the space that encoding puts there. May be empty.
  std::string_view dropped_prefix() const { return dropped_prefix_; }

 private:
  absl::Status AddSteps(const Json& json);

  std::vector<std::optional<Replacement>> steps_;  // One without a replacement is ByteFallback.
  bool is_fused_ = false;
  std::string dropped_prefix_;
};

}  // namespace weft::trainer
