#include "trainer/data/text/row_shape.h"

#include <algorithm>
#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "autograd/base/status.h"
#include "trainer/data/text/row_fields.h"
#include "trainer/data/tokenizer/fields.h"

namespace weft::trainer {
namespace {

struct ShapeFields {
  RowShape shape;
  std::string_view first;
  std::string_view second;  // Empty if it needs only one.
};

constexpr auto kShapes = std::to_array<ShapeFields>({
    {RowShape::kTokens, "input_ids"},
    {RowShape::kMessages, "messages"},
    {RowShape::kPrompt, "prompt", "completion"},
    {RowShape::kText, "text"},
    {RowShape::kConversations, "conversations"},
    {RowShape::kConversations, "conversation"},
    {RowShape::kInstruction, "instruction", "output"},
});

bool IsTurn(const Json& value) {
  return Column(value, "role") != nullptr || Column(value, "from") != nullptr;
}

// Suggests a `fields` table for a row of no known shape. It is only ever shown, never applied.
class MappingGuess {
 public:
  explicit MappingGuess(const Json& row) : row_(row) {}

  // Empty if the row holds nothing to train on.
  std::string ToString() {
    if (!GuessFromLists() && !GuessFromNames()) GuessFromLongestTexts();
    return absl::StrJoin(pairs_, ", ");
  }

 private:
  bool GuessFromLists() {
    for (const auto& [key, value] : *row_.object()) {
      const Json list = ParsedIfJson(value);
      if (list.array() == nullptr || list.array()->empty()) continue;
      const Json& first = list.array()->front();
      if (IsTurn(first)) return Map("messages", key);
      if (first.integer() && !AnyText("text content body document")) return Map("input_ids", key);
    }
    return false;
  }

  bool GuessFromNames() {
    const auto question = AnyText("prompt instruction question query problem user input source q");
    const auto answer = AnyText(
        "completion output response answer solution assistant chosen "
        "reply summary target a");
    if (!question || !answer) {
      const auto text = AnyText("content body document article story sentence code");
      return text && !question && !answer && Map("text", *text);
    }
    const auto context = AnyText("context input");
    if (!context || context == question)
      return Map("prompt", *question) && Map("completion", *answer);
    return Map("instruction", *question) && Map("input", *context) && Map("output", *answer);
  }

  void GuessFromLongestTexts() {
    std::vector<const Json::Object::value_type*> texts;
    for (const auto& member : *row_.object()) {
      if (member.second.string() != nullptr && SnakeCase(member.first) != "id")
        texts.push_back(&member);
    }
    std::ranges::stable_sort(texts, std::greater(),
                             [](const auto* member) { return member->second.string()->size(); });
    if (texts.size() == 1) Map("text", texts[0]->first);
    if (texts.size() < 2) return;
    // Members lie in the order written, and a prompt usually comes first.
    Map("prompt", std::min(texts[0], texts[1])->first);
    Map("completion", std::max(texts[0], texts[1])->first);
  }

  // The row's own spelling of the first of `names`, separated by spaces, that holds text.
  std::optional<std::string> AnyText(std::string_view names) const {
    for (const std::string_view name : absl::StrSplit(names, ' ')) {
      for (const auto& [key, value] : *row_.object()) {
        if (value.string() != nullptr && SnakeCase(key) == name) return key;
      }
    }
    return std::nullopt;
  }

  bool Map(std::string_view ours, std::string_view theirs) {
    pairs_.push_back(absl::StrCat(ours, " = ", Json(theirs).Brief()));
    return true;
  }

  const Json& row_;
  std::vector<std::string> pairs_;
};

// For a file such as {"data": [rows]}. Empty unless a member is a list of objects other than turns.
std::string AdviceOnWrappedRows(const Json& row) {
  for (const auto& [key, value] : *row.object()) {
    if (value.array() == nullptr || value.array()->empty()) continue;
    const Json& first = value.array()->front();
    if (first.object() == nullptr || IsTurn(first)) continue;
    return absl::StrCat(". If its ", Json(key).Brief(),
                        " holds the rows, save them alone: jq -c '.[", Json(key).Brief(),
                        "][]' prints them as JSONL");
  }
  return "";
}

absl::Status UnknownShape(const Json& row, const DataFile& file) {
  constexpr size_t kMostShown = 20;
  std::vector<std::string> fields;
  for (const auto& [key, value] : *row.object()) {
    if (fields.size() == kMostShown) break;
    fields.push_back(Json(key).Brief() + (value.is_null() ? " (null)" : ""));
  }
  std::string advice;
  for (const auto& [ours, theirs] : file.format.fields) {
    if (theirs.empty() || ours == "role" || ours == "content" || row.Find(ours) != nullptr)
      continue;
    absl::StrAppend(&advice, ". It has no ", Json(theirs).Brief(), ", which fields gives as ",
                    ours);
  }
  const std::string guess = advice.empty() ? MappingGuess(row).ToString() : "";
  if (!guess.empty()) {
    advice = absl::StrCat(". To read it, put fields = { ", guess,
                          " } under [data], or in this file's entry");
  }
  absl::StrAppend(&advice, file.has_text_cells()
                               ? R"(. data.kind = "text" learns the file as prose)"
                               : AdviceOnWrappedRows(row));
  return InvalidArgument(
      "expected an object with input_ids, text, messages or conversations, with prompt and ",
      "completion, or with instruction and output; this one has ",
      fields.empty() ? "no fields" : absl::StrJoin(fields, ", "), advice);
}

}  // namespace

absl::StatusOr<ShapeMatch> ShapeOf(const Json& row, const DataFile& file, bool has_template) {
  const auto is_mapped = [&](std::string_view name) { return IsMapped(name, file.format.fields); };
  const auto is_empty_cell = [&](const Json* value) {
    return file.has_text_cells() && value->string() != nullptr && value->string()->empty();
  };
  std::optional<RowShape> best;
  std::array<bool, 3> best_rank{};
  bool has_chat = false;
  for (const auto& [shape, first, second] : kShapes) {
    const Json* one = Column(row, first);
    const Json* other = second.empty() || one == nullptr ? one : Column(row, second);
    if (other == nullptr) continue;
    // In a table of mixed shapes, a row's cells for the other shapes are empty.
    const bool is_filled = !is_empty_cell(one) || !is_empty_cell(other);
    const std::array rank = {is_filled, is_mapped(first) || is_mapped(second),
                             shape != RowShape::kMessages || has_template};
    has_chat |= is_filled && shape > RowShape::kText;
    if (!best || rank > best_rank) best = shape, best_rank = rank;
  }
  if (!best) return UnknownShape(row, file);
  const bool is_text = best == RowShape::kText || best == RowShape::kPrompt;
  return ShapeMatch{*best, has_chat && is_text && !best_rank[1]};
}

absl::Status CheckIsNotATable(const Json& value) {
  if (value.object() == nullptr || value.object()->empty()) return absl::OkStatus();
  const auto is_index = [](std::string_view key) {
    return std::ranges::all_of(key, absl::ascii_isdigit);
  };
  // {"text": {"0": "a"}}, {"0": {"text": "a"}} or {"text": ["a"]}
  const auto is_column = [&](const Json::Object::value_type& member) {
    const auto& [key, cells] = member;
    if (cells.object() != nullptr && !cells.object()->empty())
      return is_index(key) || is_index(cells.object()->front().first);
    return cells.array() != nullptr && !cells.array()->empty() &&
           ParsedIfJson(cells.array()->front()).string() != nullptr;
  };
  const bool is_split = !ListField(value, "columns").empty() && !ListField(value, "data").empty();
  if (!is_split && !std::ranges::all_of(*value.object(), is_column)) return absl::OkStatus();
  return InvalidArgument("seems to be a whole table, not one row; save an object for each row, as ",
                         R"(pandas' to_json(orient="records") does)");
}

const Json* ConversationsOf(const Json& row) {
  const Json* turns = Column(row, "conversations");
  return turns != nullptr ? turns : Column(row, "conversation");
}

}  // namespace weft::trainer
