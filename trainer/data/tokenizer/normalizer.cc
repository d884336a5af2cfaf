#include "trainer/data/tokenizer/normalizer.h"

#include <utility>

#include "autograd/base/status.h"
#include "trainer/data/tokenizer/fields.h"
#include "trainer/data/tokenizer/unicode.h"

namespace weft::trainer {

absl::StatusOr<Normalizer> Normalizer::Parse(const Json& json) {
  Normalizer normalizer;
  if (!json.is_null()) WEFT_RETURN_IF_ERROR(normalizer.AddSteps(json));
  return normalizer;
}

absl::Status Normalizer::AddSteps(const Json& json) {
  const std::string_view type = TextField(json, "type");
  if (type == "Sequence") {
    for (const Json& step : ListField(json, "normalizers")) WEFT_RETURN_IF_ERROR(AddSteps(step));
    return absl::OkStatus();
  }
  if (steps_.size() == kMaxTokenizerSteps)
    return InvalidArgument("has over ", kMaxTokenizerSteps, " steps");
  Step& step = steps_.emplace_back();
  if (type == "NFC") {
    step.nfc = true;
  } else if (type == "Prepend") {
    step.prefix = TextField(json, "prepend");
  } else if (type == "Replace") {
    WEFT_ASSIGN_OR_RETURN(step.replacement, Replacement::Parse(json));
  } else {
    return UnsupportedField(json, "type");
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> Normalizer::Apply(std::string_view text, bool continues) const {
  std::string normal(text);
  for (const Step& step : steps_) {
    if (step.nfc) normal = ToNfc(normal);
    if (!continues && !normal.empty()) normal.insert(0, step.prefix);
    if (step.replacement) {
      WEFT_ASSIGN_OR_RETURN(normal, step.replacement->Apply(normal, text.size()));
    }
  }
  return normal;
}

}  // namespace weft::trainer
