#include "trainer/data/tokenizer/pre_tokenizer.h"

#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "autograd/base/status.h"
#include "trainer/data/tokenizer/fields.h"

namespace weft::trainer {
namespace {

// GPT-2's, which ByteLevel stands for.
constexpr std::string_view kByteLevelRegex =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
constexpr std::string_view kWholeTextRegex = R"([\s\S]+)";

}  // namespace

absl::StatusOr<PreTokenizer> PreTokenizer::Parse(const Json& json) {
  PreTokenizer pre_tokenizer;
  if (!json.is_null()) WEFT_RETURN_IF_ERROR(pre_tokenizer.AddSteps(json));
  if (!pre_tokenizer.is_byte_level_) {
    return InvalidArgument("has no ByteLevel step, and only byte-level BPE is supported");
  }
  return pre_tokenizer;
}

absl::Status PreTokenizer::AddSteps(const Json& json) {
  const std::string_view type = TextField(json, "type");
  if (is_byte_level_) return InvalidArgument(type, " after ByteLevel is not supported");
  if (type == "Sequence") {
    for (const Json& step : ListField(json, "pretokenizers")) WEFT_RETURN_IF_ERROR(AddSteps(step));
    return absl::OkStatus();
  }
  constexpr size_t kMaxSteps = 64;
  if (steps_.size() == kMaxSteps) return InvalidArgument("has over ", kMaxSteps, " steps");
  if (type == "Split") return AddSplit(json);
  std::string_view regex;
  if (type == "Digits") {
    regex = FlagField(json, "individual_digits") ? R"(\p{N})" : R"(\p{N}+)";
  } else if (type == "ByteLevel") {
    regex = FlagField(json, "use_regex", true) ? kByteLevelRegex : kWholeTextRegex;
    is_byte_level_ = true;
  } else {
    return UnsupportedField(json, "type");
  }
  const bool adds_space = is_byte_level_ && FlagField(json, "add_prefix_space", true);
  if (regex == kWholeTextRegex && !adds_space) return absl::OkStatus();
  WEFT_ASSIGN_OR_RETURN(Pattern pattern, Pattern::FromRegex(regex));
  steps_.push_back({.pattern = std::move(pattern), .adds_space = adds_space});
  return absl::OkStatus();
}

absl::Status PreTokenizer::AddSplit(const Json& json) {
  const Json& source = FieldOf(json, "pattern");
  const std::string* regex = FieldOf(source, "Regex").string();
  const std::string* literal = FieldOf(source, "String").string();
  if (regex == nullptr && literal == nullptr) return UnsupportedField(json, "pattern");
  absl::StatusOr<Pattern> pattern =
      regex != nullptr ? Pattern::FromRegex(*regex) : Pattern::FromLiteral(*literal);
  WEFT_RETURN_IF_ERROR(WithContext(pattern.status(), absl::StrCat("pattern ", source.Brief())));
  Step step = {*std::move(pattern)};
  if (const std::string_view behavior = TextField(json, "behavior"); behavior == "Removed") {
    (FlagField(json, "invert") ? step.keeps_gaps : step.keeps_matches) = false;
  } else if (behavior != "Isolated") {
    return UnsupportedField(json, "behavior");
  }
  steps_.push_back(std::move(step));
  return absl::OkStatus();
}

absl::Status PreTokenizer::Apply(size_t index, std::string_view text, WordSink sink) const {
  if (text.empty()) return absl::OkStatus();
  if (index == steps_.size()) {
    sink(text);
    return absl::OkStatus();
  }
  const Step& step = steps_[index];
  if (step.adds_space && text[0] != ' ') return Apply(index, absl::StrCat(" ", text), sink);
  for (size_t at = 0; at < text.size();) {
    WEFT_ASSIGN_OR_RETURN(const Pattern::Match match, step.pattern.Find(text, at));
    if (step.keeps_gaps && match.begin > at) {
      WEFT_RETURN_IF_ERROR(Apply(index + 1, text.substr(at, match.begin - at), sink));
    }
    if (step.keeps_matches) {
      WEFT_RETURN_IF_ERROR(
          Apply(index + 1, text.substr(match.begin, match.end - match.begin), sink));
    }
    at = match.end;
  }
  return absl::OkStatus();
}

}  // namespace weft::trainer
