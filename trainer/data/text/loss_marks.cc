#include "trainer/data/text/loss_marks.h"

#include <algorithm>
#include <array>
#include <functional>
#include <numeric>
#include <set>
#include <span>
#include <string>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "autograd/base/status.h"
#include "trainer/config/spelling.h"
#include "trainer/data/source.h"
#include "trainer/data/text/row_fields.h"
#include "trainer/data/text/turn.h"
#include "trainer/data/tokenizer/fields.h"

namespace weft::trainer {
namespace {

template <typename... Name>
constexpr auto Names(const Name&... names) {
  return std::array{std::string_view(names)...};
}

// Fields whose 1 or true means "learn this". `loss` and `training` count only on a turn: on a row
// they are more likely metadata.
constexpr auto kRowSwitches =
    Names("weight", "loss_weight", "sample_weight", "loss_scale", "train", "trainable");
constexpr auto kTurnSwitches =
    Names("weight", "loss_weight", "sample_weight", "loss_scale", "train", "trainable", "training",
          "loss", "compute_loss", "loss_mask", "step_loss_mask");
// Refused on a turn: trainers disagree on whether `mask` means skip or learn, and the others score
// only parts of a turn.
constexpr auto kUnreadOnTurns = Names("mask", "train_detail", "train_details", "loss_spans");

constexpr auto kLossMasks =
    Names("completion_mask", "assistant_masks", "assistant_mask", "assistant_tokens_mask",
          "loss_mask", "loss_masks", "label_mask", "labels_mask", "target_mask", "response_mask",
          "loss_weights", "token_weights");
constexpr auto kContextRoles =
    Names("system", "developer", "user", "tool", "ipython", "environment");
constexpr auto kRowStarts = Names("position_ids", "seq_lengths", "cu_seqlens");

bool IsOneOf(std::string_view name, std::span<const std::string_view> names) {
  return std::ranges::count(names, name) > 0;
}

// Whether `role` is another data set's or language's word for the assistant, or a typo of it. A
// template may print such a turn, but it would not be scored.
bool MayMeanAssistant(std::string role) {
  if (!std::ranges::all_of(role, absl::ascii_isascii)) return true;
  if (UsualRole(role) == "assistant") return true;
  std::erase_if(role, std::not_fn(absl::ascii_isalpha));
  return UsualRole(role) == "assistant" || ClosestName(role, Names("assistant"));
}

// Reads the named switches of `object`: false if any is off, and absent if there is none.
absl::StatusOr<std::optional<bool>> ReadSwitches(const Json& object,
                                                 std::span<const std::string_view> names) {
  std::optional<bool> learned;
  for (const std::string_view name : names) {
    const Json* value = Column(object, name);
    if (value == nullptr) continue;
    if (!AsSwitch(*value)) {
      return InvalidArgument(name, " = ", value->Brief(), ": expected 0, 1, false or true, since ",
                             "Weft does not scale the loss; change or remove that field");
    }
    learned = learned.value_or(true) && *AsSwitch(*value);
  }
  return learned;
}

// Whether `test` holds for a number or a truth value anywhere in `value` and its lists.
bool AnyNumber(const Json& value, absl::FunctionRef<bool(const Json&)> test) {
  if (value.array() == nullptr) return (value.number() || value.boolean()) && test(value);
  return std::ranges::any_of(*value.array(),
                             [&](const Json& item) { return AnyNumber(item, test); });
}

// Whether ignoring this could change the loss. A mask of all ones, for example, could not.
bool IsNotAllOnes(const Json& value) {
  return AnyNumber(value, [](const Json& item) { return AsSwitch(item) != true; });
}

bool HasWord(std::string_view name, std::span<const std::string_view> words) {
  const std::vector<std::string_view> parts = absl::StrSplit(name, '_');
  return std::ranges::any_of(parts, [&](std::string_view part) { return IsOneOf(part, words); });
}

bool IsOtherMarkOnTurn(const std::string& name, const Json& value) {
  if (value.is_null() || name == "masked" || IsOneOf(name, kTurnSwitches)) return false;
  if (IsOneOf(name, kUnreadOnTurns)) return true;
  if (HasWord(name, Names("ignore", "ignored", "skip", "exclude"))) return AsSwitch(value) == true;
  if (name == "label") return value.boolean() == false;
  return IsNotAllOnes(value) &&
         HasWord(name, Names("weight", "weights", "mask", "loss", "train", "trainable", "learn"));
}

absl::StatusOr<bool> IsTurnLearned(const Json& message, const std::string& role,
                                   bool allows_any_role) {
  for (const auto& [name, value] : *message.object()) {
    if (IsOtherMarkOnTurn(SnakeCase(name), value))
      return InvalidArgument(name, R"( is not supported; use "weight": 0 or 1, and remove it)");
  }
  WEFT_ASSIGN_OR_RETURN(std::optional<bool> learned, ReadSwitches(message, kTurnSwitches));
  WEFT_ASSIGN_OR_RETURN(const std::optional<bool> masked, ReadSwitches(message, Names("masked")));
  if (masked) learned = learned.value_or(true) && !*masked;
  if (role == "assistant") return learned.value_or(true);
  if (learned == true) {
    return InvalidArgument(
        "is marked to be learned, but only the assistant's turns can be; remove ",
        "the mark from this turn, whose role is ", Json(role).Brief());
  }
  if (!learned && !IsOneOf(role, kContextRoles) && (!allows_any_role || MayMeanAssistant(role))) {
    return InvalidArgument(
        "has the role ", Json(role).Brief(), ", so it would not be scored; ",
        R"(write "assistant" or "user", or add "weight": 0 to keep it as context)");
  }
  return false;
}

absl::StatusOr<std::vector<int64_t>> Counts(const Json& list, std::string_view name) {
  const auto is_count = [](const Json& item) {
    return item.integer() >= 0 && item.integer() < int64_t{1} << 31;
  };
  if (list.array() == nullptr || !std::ranges::all_of(*list.array(), is_count))
    return InvalidArgument(name, ": expected a list of whole numbers, found ", list.Brief());
  std::vector<int64_t> counts;
  for (const Json& item : *list.array()) counts.push_back(*item.integer());
  return counts;
}

// Adds to `starts` where the field says that rows start, among `size` tokens and then padding.
absl::Status AddStarts(std::string_view name, const Json& field, int64_t size, int64_t padded_size,
                       std::set<int64_t>& starts) {
  WEFT_ASSIGN_OR_RETURN(std::vector<int64_t> counts, Counts(field, name));
  if (name == "position_ids") {
    if (std::ssize(counts) != padded_size)
      return InvalidArgument(name, ": expected a list as long as input_ids");
    for (int64_t i = 0; i < size; ++i) {
      if (counts[i] == 0) starts.insert(i);
      if (counts[i] == 0 || (i > 0 && counts[i] == counts[i - 1] + 1)) continue;
      return InvalidArgument(name, "[", i, "] is ", counts[i], ", but Weft counts each row's ",
                             "positions 0, 1, 2 and so on; renumber them or remove that field");
    }
    return absl::OkStatus();
  }
  if (name == "seq_lengths") std::partial_sum(counts.begin(), counts.end(), counts.begin());
  const int64_t end = counts.empty() ? 0 : counts.back();
  if (!std::ranges::is_sorted(counts) || (end != size && end != padded_size)) {
    return InvalidArgument(name, ": ", field.Brief(), " does not divide the ", size,
                           " input_ids into rows; correct or remove that field");
  }
  starts.insert(counts.begin(), counts.end());
  return absl::OkStatus();
}

bool IsOtherMark(const std::string& name, const Json& value, const Json& row) {
  const Json* ids = Column(row, "input_ids");
  if (&value == ids || IsOneOf(name, Names("attention_mask", "special_tokens_mask"))) return false;
  const bool has_ids = ids != nullptr;
  if (has_ids && (name == "labels" || IsOneOf(name, kLossMasks) || IsOneOf(name, kRowStarts)))
    return false;
  if (IsOneOf(name, Names("roles_to_train", "loss_spans", "train_detail", "trainable_turns")))
    return true;
  if (name.starts_with("train_on_") || name == "masked" || name == "mask")
    return AsSwitch(value) != false;
  // In preference data, this marks an answer as one to avoid.
  if (name == "label" && value.boolean() == false)
    return Column(row, "completion") != nullptr || Column(row, "messages") != nullptr;
  if (value.array() == nullptr) return IsOneOf(name, kLossMasks) && IsNotAllOnes(value);
  if (AnyNumber(value, [](const Json& item) { return item.integer() == kUnscoredTarget; }))
    return true;
  return IsNotAllOnes(value) &&
         (HasWord(name, Names("mask", "masks", "weight", "weights")) ||
          (has_ids && HasWord(name, Names("label", "labels", "target", "targets", "position",
                                          "positions", "segment", "seq", "sequence", "doc",
                                          "document", "cu", "seqlens", "lens", "lengths"))));
}

}  // namespace

std::optional<bool> AsSwitch(const Json& value) {
  if (value.integer() == 0 || value.integer() == 1) return value.integer() == 1;
  return value.boolean();
}

absl::StatusOr<bool> IsRowLearned(const Json& row) {
  const absl::StatusOr<std::optional<bool>> learned = ReadSwitches(row, kRowSwitches);
  if (learned.ok()) return learned->value_or(true);
  return InvalidArgument(learned.status().message(), kHowToIgnoreField);
}

absl::StatusOr<std::vector<bool>> LearnedAnswers(const Json& messages, bool allows_any_role) {
  std::vector<bool> answers;
  for (size_t i = 0; messages.array() != nullptr && i < messages.array()->size(); ++i) {
    const Json& message = (*messages.array())[i];
    const std::string* role = FieldOf(message, "role").string();
    if (role == nullptr) continue;  // The template refuses it.
    const absl::StatusOr<bool> learned = IsTurnLearned(message, *role, allows_any_role);
    if (!learned.ok()) return WithContext(learned.status(), absl::StrCat("message ", i + 1));
    if (*role == "assistant") answers.push_back(*learned);
  }
  return answers;
}

absl::StatusOr<bool> ApplyLossMasks(const Json& json, Row& row) {
  bool has_mask = false;
  for (const std::string_view name : kLossMasks) {
    const Json* mask = Column(json, name);
    if (mask == nullptr) continue;
    has_mask = true;
    if (mask->array() == nullptr || mask->array()->size() != row.labels.size())
      return InvalidArgument(name, ": expected a list as long as input_ids; correct or remove it");
    for (size_t i = 0; i < row.labels.size(); ++i) {
      const Json& item = (*mask->array())[i];
      if (!AsSwitch(item)) {
        return InvalidArgument(name, "[", i, "] is ", item.Brief(),
                               ": expected 0 or 1, since Weft ",
                               "does not scale the loss; change or remove that field");
      }
      if (*AsSwitch(item) || row.labels[i] == kUnscoredTarget) continue;
      row.labels[i] = kUnscoredTarget;
      row.facts.has_loss_marks = true;
    }
  }
  return has_mask;
}

absl::StatusOr<std::vector<Row>> Unpack(const Json& json, Row row) {
  const int64_t size = std::ssize(row.tokens);
  const int64_t padded_size = std::ssize(*Column(json, "input_ids")->array());
  std::set<int64_t> starts;
  for (const std::string_view name : kRowStarts) {
    if (const Json* field = Column(json, name))
      WEFT_RETURN_IF_ERROR(AddStarts(name, *field, size, padded_size, starts));
  }
  std::erase_if(starts, [&](int64_t start) { return start == 0 || start >= size; });
  if (starts.empty()) return std::vector{std::move(row)};

  row.facts.was_packed = true;
  starts.insert(size);
  std::vector<Row> rows;
  int64_t begin = 0;
  for (const int64_t end : starts) {
    // One token alone has nothing to predict, and padding often has position 0 throughout.
    if (end - begin > 1 || begin == 0) {
      rows.push_back({{row.tokens.begin() + begin, row.tokens.begin() + end},
                      {row.labels.begin() + begin, row.labels.begin() + end},
                      row.facts});
    }
    begin = end;
  }
  return rows;
}

absl::Status CheckNoOtherMarks(const Json& row) {
  for (const auto& [name, value] : *row.object()) {
    if (value.is_null() || !IsOtherMark(SnakeCase(name), value, row)) continue;
    return InvalidArgument(Json(name).Brief(),
                           " seems to say what to learn, in a way that Weft does not read; say it ",
                           "with labels or loss_mask beside input_ids, or with a turn's weight, "
                           "and remove that field",
                           kHowToIgnoreField);
  }
  return absl::OkStatus();
}

}  // namespace weft::trainer
