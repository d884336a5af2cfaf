#include "trainer/data/tokenizer/chat/token_finder.h"

#include <algorithm>
#include <vector>

#include "absl/strings/ascii.h"
#include "autograd/base/status.h"

namespace weft::trainer {

absl::StatusOr<Span> TokenFinder::TokensOf(Span bytes) {
  WEFT_ASSIGN_OR_RETURN(const size_t begin, TokensBefore(bytes.begin));
  if (bytes.begin == bytes.end) return Span{begin, begin};
  WEFT_ASSIGN_OR_RETURN(const size_t end, TokensBefore(bytes.end));
  const bool starts_next = text_[bytes.end - 1] == '>' &&
                           !absl::StripAsciiWhitespace(text_.substr(bytes.end, overhang_)).empty();
  return Span{begin, std::max(begin, overhang_ > 0 && !starts_next ? end + 1 : end)};
}

absl::StatusOr<size_t> TokenFinder::TokensBefore(size_t offset) {
  overhang_ = 0;
  if (!spells_text_) return TokensBeforeByEncoding(offset);
  for (; index_ < ids_.size(); ++index_) {
    const size_t end = offset_ + encoder_.tokenizer().Decode(ids_[index_]).size();
    if (end > offset) {
      if (offset_ < offset) overhang_ = end - offset;
      break;
    }
    offset_ = end;
  }
  return index_;
}

absl::StatusOr<size_t> TokenFinder::TokensBeforeByEncoding(size_t offset) {
  const std::string_view before = text_.substr(offset_, offset - offset_);
  WEFT_ASSIGN_OR_RETURN(const std::vector<int32_t> start, encoder_.Encode(before));
  // The text up to there has the same tokens, except in its last word.
  const size_t same = std::ranges::mismatch(start, ids_.subspan(index_)).in1 - start.begin();
  const Tokenizer& tokenizer = encoder_.tokenizer();
  int64_t bytes_left = std::ssize(tokenizer.Decode(std::span(start).subspan(same)));
  size_t count = index_ + same;
  for (; count < ids_.size() && bytes_left > 0; ++count) {
    bytes_left -= std::ssize(tokenizer.Decode(ids_[count]));
    if (bytes_left < 0) {
      overhang_ = -bytes_left;
      break;
    }
  }
  // No word spans the start of an added token, so what is before it need not be encoded again.
  const std::string_view last = count > 0 ? tokenizer.Decode(ids_[count - 1]) : "";
  if (same == start.size() && count > 0 && before.ends_with(last) &&
      tokenizer.FindAdded(last) == ids_[count - 1]) {
    offset_ = offset - last.size();
    index_ = count - 1;
  }
  return count;
}

}  // namespace weft::trainer
