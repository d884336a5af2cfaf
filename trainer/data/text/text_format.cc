#include "trainer/data/text/text_format.h"

#include "absl/strings/ascii.h"
#include "autograd/base/status.h"
#include "trainer/data/source.h"
#include "trainer/io/json.h"

namespace weft::trainer {

TextFormat TextFormat::Open(const std::string& tokenizer_folder, int64_t vocab_size,
                            std::optional<int32_t> end_of_text) {
  if (tokenizer_folder.empty()) {
    return {Tokenizer::Bytes(), InvalidArgument("the model has no tokenizer, so no chat template"),
            vocab_size, end_of_text};
  }
  TextFormat format = {Tokenizer::Open(tokenizer_folder), ChatTemplate::Open(tokenizer_folder),
                       vocab_size, end_of_text};
  if (format.tokenizer.ok() && format.tokenizer->end_of_text()) {
    format.end_of_text = format.tokenizer->end_of_text();
  }
  if (format.tokenizer.ok() && format.chat.ok())
    format.end_of_turn = format.tokenizer->FindAdded(format.chat->end_of_turn());
  return format;
}

bool TextFormat::EndsText(std::string_view text) const {
  const std::string_view spelling = end_of_text ? tokenizer->Decode(*end_of_text) : "";
  // Only an added token can be spelled out. Any other id, such as a byte's, is ordinary text.
  return end_of_text && tokenizer->FindAdded(spelling) == end_of_text &&
         absl::StripTrailingAsciiWhitespace(text).ends_with(spelling);
}

absl::Status TextFormat::CheckTokens(std::span<const int32_t> tokens) const {
  for (const int32_t token : tokens) {
    if (token < vocab_size) continue;
    return InvalidArgument(OutsideVocabulary(token, vocab_size), "; it stands for ",
                           Json(tokenizer->Decode(token)).Brief());
  }
  return absl::OkStatus();
}

}  // namespace weft::trainer
