// Finds places of a text among its tokens.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "absl/status/statusor.h"
#include "trainer/data/tokenizer/chat/span.h"
#include "trainer/data/tokenizer/tokenizer.h"

namespace weft::trainer {

class TokenFinder {
 public:
  // `ids` are the tokens of `text`.
  TokenFinder(std::string_view text, std::span<const int32_t> ids, Encoder& encoder)
      : text_(text),
        ids_(ids),
        encoder_(encoder),
        spells_text_(encoder.tokenizer().Decode(ids) == text) {}

  // The tokens that hold any of `bytes`, but for one that joins their last tag to what comes next,
  // as "|><|" does if the tokenizer lacks the tags. Spans must be asked for from left to right.
  absl::StatusOr<Span> TokensOf(Span bytes);

 private:
  // The count of tokens that lie wholly before `offset`.
  absl::StatusOr<size_t> TokensBefore(size_t offset);
  absl::StatusOr<size_t> TokensBeforeByEncoding(size_t offset);

  std::string_view text_;
  std::span<const int32_t> ids_;
  Encoder& encoder_;
  bool spells_text_;  // Not if the tokenizer normalizes it, or adds or strips spaces.
  // A token that is known to start at that offset.
  size_t index_ = 0;
  size_t offset_ = 0;
  size_t overhang_ = 0;  // If the offset last asked about lies within a token, its bytes beyond.
};

}  // namespace weft::trainer
