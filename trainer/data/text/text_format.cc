#include "trainer/data/text/text_format.h"

#include "absl/strings/ascii.h"
#include "autograd/base/status.h"
#include "trainer/data/source.h"
#include "trainer/io/json.h"

namespace weft::trainer {

TextFormat TextFormat::Open(const std::string& tokenizer_folder, int64_t vocab_size,
                            std::optional<int32_t> end_of_text, const std::string& chat_template) {
  const bool is_bytes = tokenizer_folder.empty();
  TextFormat format = {is_bytes ? Tokenizer::Bytes() : Tokenizer::Open(tokenizer_folder),
                       is_bytes && chat_template.empty()
                           ? InvalidArgument("the model has no tokenizer, so no chat template; "
                                             "model.chat_template can give it one")
                           : ChatTemplate::Open(tokenizer_folder, chat_template),
                       vocab_size, end_of_text};
  if (!format.tokenizer.ok()) return format;
  if (format.tokenizer->end_of_text()) format.end_of_text = format.tokenizer->end_of_text();
  if (!format.chat.ok()) return format;
  for (const std::string& stop : format.chat->stops()) {
    if (const auto token = format.tokenizer->FindAdded(stop)) format.ends_of_turn.push_back(*token);
  }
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
