#include "trainer/data/tokenizer/token_decoder.h"

#include <utility>

#include "absl/strings/escaping.h"
#include "autograd/base/status.h"
#include "trainer/data/tokenizer/fields.h"
#include "trainer/data/tokenizer/pre_tokenizer.h"

namespace weft::trainer {
namespace {

// "<0x0A>" stands for a line end.
std::optional<std::string> ByteSpelledBy(std::string_view token) {
  std::string byte;
  const bool is_byte = token.size() == 6 && token.starts_with("<0x") && token.ends_with('>') &&
                       absl::HexStringToBytes(token.substr(3, 2), &byte);
  return is_byte ? std::optional(byte) : std::nullopt;
}

}  // namespace

absl::StatusOr<TokenDecoder> TokenDecoder::Parse(const Json& json) {
  TokenDecoder decoder;
  if (!json.is_null()) WEFT_RETURN_IF_ERROR(decoder.AddSteps(json));
  return decoder;
}

absl::Status TokenDecoder::AddSteps(const Json& json) {
  const std::string_view type = TextField(json, "type");
  if (steps_.size() == kMaxTokenizerSteps)
    return InvalidArgument("has over ", kMaxTokenizerSteps, " steps");
  if (type == "Sequence") {
    for (const Json& step : ListField(json, "decoders")) WEFT_RETURN_IF_ERROR(AddSteps(step));
  } else if (type == "Fuse") {
    is_fused_ = true;
  } else if (type == "Strip") {
    // Anything else would change text that has been printed already, or the inside of a text.
    const int64_t start = FieldOf(json, "start").integer().value_or(0);
    if (!is_fused_) return InvalidArgument("Strip before Fuse is not supported");
    if (start > 1) return UnsupportedField(json, "start");
    if (FieldOf(json, "stop").integer() > 0) return UnsupportedField(json, "stop");
    if (start == 1) dropped_prefix_ = TextField(json, "content");
  } else if (type == "ByteFallback") {
    steps_.emplace_back();
  } else if (type == "Replace") {
    WEFT_ASSIGN_OR_RETURN(steps_.emplace_back(), Replacement::Parse(json));
  } else if (type == "Metaspace") {
    WEFT_ASSIGN_OR_RETURN(const Metaspace metaspace, Metaspace::Parse(json));
    WEFT_ASSIGN_OR_RETURN(Pattern pattern, Pattern::FromLiteral(metaspace.replacement));
    steps_.emplace_back(Replacement{std::move(pattern), " "});
    if (metaspace.prepends != Prepends::kNever) dropped_prefix_ = " ";
  } else {
    return UnsupportedField(json, "type");
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> TokenDecoder::Decode(std::string_view spelling) const {
  std::string text(spelling);
  for (const std::optional<Replacement>& step : steps_) {
    if (step) {
      WEFT_ASSIGN_OR_RETURN(text, step->Apply(text, spelling.size()));
    } else if (const std::optional<std::string> byte = ByteSpelledBy(text)) {
      text = *byte;
      if (static_cast<unsigned char>(text[0]) >= 0x80) break;  // Patterns need whole characters.
    }
  }
  return text;
}

}  // namespace weft::trainer
