#include "trainer/data/tokenizer/pre_tokenizer.h"

#include <algorithm>
#include <functional>
#include <initializer_list>
#include <utility>

#include "absl/strings/str_replace.h"
#include "autograd/base/status.h"
#include "trainer/data/tokenizer/fields.h"
#include "trainer/data/tokenizer/unicode.h"

namespace weft::trainer {
namespace {

// GPT-2's, which ByteLevel stands for.
constexpr std::string_view kByteLevelRegex =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

// `names` are in the order of the enumerators.
template <typename Enum>
absl::StatusOr<Enum> ChoiceField(const Json& json, std::string_view field,
                                 std::initializer_list<std::string_view> names) {
  const auto* found = std::ranges::find(names, TextField(json, field));
  if (found == names.end()) return UnsupportedField(json, field);
  return static_cast<Enum>(found - names.begin());
}

}  // namespace

absl::StatusOr<Metaspace> Metaspace::Parse(const Json& json) {
  Metaspace metaspace = {.replacement = std::string(TextField(json, "replacement")),
                         .splits = FlagField(json, "split", true)};
  if (std::ranges::count_if(metaspace.replacement, std::not_fn(ContinuesUtf8)) != 1)
    return UnsupportedField(json, "replacement");
  if (!FieldOf(json, "prepend_scheme").is_null()) {
    WEFT_ASSIGN_OR_RETURN(metaspace.prepends, ChoiceField<Prepends>(json, "prepend_scheme",
                                                                    {"never", "first", "always"}));
  }
  // Older files have this in place of a scheme.
  if (!FlagField(json, "add_prefix_space", true)) metaspace.prepends = Prepends::kNever;
  return metaspace;
}

absl::StatusOr<PreTokenizer> PreTokenizer::Parse(const Json& json) {
  PreTokenizer pre_tokenizer;
  if (!json.is_null()) WEFT_RETURN_IF_ERROR(pre_tokenizer.AddSteps(json));
  return pre_tokenizer;
}

absl::Status PreTokenizer::AddSteps(const Json& json) {
  const std::string_view type = TextField(json, "type");
  if (is_byte_level_) return InvalidArgument(type, " after ByteLevel is not supported");
  if (type == "Sequence") {
    for (const Json& step : ListField(json, "pretokenizers")) WEFT_RETURN_IF_ERROR(AddSteps(step));
    return absl::OkStatus();
  }
  if (steps_.size() == kMaxTokenizerSteps)
    return InvalidArgument("has over ", kMaxTokenizerSteps, " steps");
  if (type == "Split") return AddSplit(json);
  if (type == "Metaspace") return AddMetaspace(json);
  Step& step = steps_.emplace_back();
  std::string_view regex = kByteLevelRegex;
  if (type == "Digits") {
    regex = FlagField(json, "individual_digits") ? R"(\p{N})" : R"(\p{N}+)";
  } else if (type == "ByteLevel") {
    is_byte_level_ = true;
    if (FlagField(json, "add_prefix_space", true)) step.prepends = Prepends::kAlways;
    if (!FlagField(json, "use_regex", true)) return absl::OkStatus();
  } else {
    return UnsupportedField(json, "type");
  }
  WEFT_ASSIGN_OR_RETURN(step.pattern, Pattern::FromRegex(regex));
  return absl::OkStatus();
}

absl::Status PreTokenizer::AddSplit(const Json& json) {
  Step& step = steps_.emplace_back();
  step.invert = FlagField(json, "invert");
  WEFT_ASSIGN_OR_RETURN(step.pattern, Pattern::OfStep(json));
  WEFT_ASSIGN_OR_RETURN(step.behavior,
                        ChoiceField<Behavior>(json, "behavior",
                                              {"Isolated", "Removed", "MergedWithPrevious",
                                               "MergedWithNext", "Contiguous"}));
  return absl::OkStatus();
}

absl::Status PreTokenizer::AddMetaspace(const Json& json) {
  if (std::exchange(has_metaspace_, true))
    return InvalidArgument("a second Metaspace is not supported");
  WEFT_ASSIGN_OR_RETURN(const Metaspace metaspace, Metaspace::Parse(json));
  steps_.push_back({.space = metaspace.replacement,
                    .prepends = metaspace.prepends,
                    .behavior = Behavior::kMergedWithNext});
  if (!metaspace.splits) return absl::OkStatus();
  WEFT_ASSIGN_OR_RETURN(steps_.back().pattern, Pattern::FromLiteral(metaspace.replacement));
  return absl::OkStatus();
}

bool PreTokenizer::Step::Joins(bool left_matches, bool right_matches) const {
  if (behavior == Behavior::kMergedWithPrevious) return !left_matches && right_matches;
  if (behavior == Behavior::kMergedWithNext) return left_matches && !right_matches;
  return behavior == Behavior::kContiguous && left_matches == right_matches;
}

absl::Status PreTokenizer::Apply(size_t index, std::string_view text, PieceStart start,
                                 WordSink sink) const {
  if (text.empty()) return absl::OkStatus();
  if (index == steps_.size()) {
    sink(text);
    return absl::OkStatus();
  }
  const Step& step = steps_[index];
  const bool wants_space = step.prepends == Prepends::kAlways
                               ? start != PieceStart::kContinued
                               : step.prepends == Prepends::kFirst && start == PieceStart::kText;
  const bool adds_space = wants_space && text[0] != ' ' && !text.starts_with(step.space);
  if (!adds_space && step.space == " ") return Cut(index, text, start, sink);
  std::string respelled = absl::StrReplaceAll(text, {{" ", step.space}});
  if (adds_space) respelled.insert(0, step.space);
  return Cut(index, respelled, start, sink);
}

absl::Status PreTokenizer::Cut(size_t index, std::string_view text, PieceStart start,
                               WordSink sink) const {
  const Step& step = steps_[index];
  if (!step.pattern) return Apply(index + 1, text, start, sink);
  // The piece so far, and whether the last stretch in it is a match.
  size_t begin = 0;
  size_t end = 0;
  bool matches = false;
  const auto finish_piece = [&] {
    const size_t first = std::exchange(begin, end);
    if (matches && step.behavior == Behavior::kRemoved) return absl::OkStatus();
    return Apply(index + 1, text.substr(first, end - first),
                 first == 0 ? start : PieceStart::kAfterCut, sink);
  };
  while (end < text.size()) {
    WEFT_ASSIGN_OR_RETURN(const Pattern::Match match, step.pattern->Find(text, end));
    for (const auto& [until, is_match] :
         {std::pair(match.begin, step.invert), std::pair(match.end, !step.invert)}) {
      if (until == end) continue;
      if (!step.Joins(matches, is_match)) WEFT_RETURN_IF_ERROR(finish_piece());
      end = until;
      matches = is_match;
    }
  }
  return finish_piece();
}

}  // namespace weft::trainer
