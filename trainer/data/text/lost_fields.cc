#include "trainer/data/text/lost_fields.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "autograd/base/status.h"
#include "trainer/data/source.h"
#include "trainer/data/text/conversation.h"

namespace weft::trainer {
namespace {

// Sets of the ways in which a row becomes tokens.
enum Readings : uint8_t {
  kNone = 0,
  kAsText = 1,
  kAsPrompt = 2,  // Plain texts, with no template.
  kAsPromptTurns = 4,
  kAsMessages = 8,
  kAsInstruction = 16,
  kAsChat = kAsPromptTurns | kAsMessages | kAsInstruction,
  kAsAnswered = kAsPrompt | kAsChat,
};

struct FieldUse {
  std::string_view name;
  int read_by;              // These readings always put it into the tokens.
  int missed_by;            // These must have its text even if it is not mapped.
  bool is_context = false;  // An answer that quotes it does not stand for it.
};

constexpr auto kFieldUses = std::to_array<FieldUse>({
    {"text", kAsText, kNone},
    {"prompt", kAsPrompt | kAsPromptTurns, kNone},
    {"completion", kAsPrompt | kAsPromptTurns, kAsText | kAsChat},
    {"response", kNone, kAsText | kAsMessages | kAsInstruction},
    {"messages", kAsMessages, kNone},
    {"instruction", kAsInstruction, kAsPrompt | kAsPromptTurns, true},
    {"input", kAsInstruction, kAsPrompt | kAsPromptTurns, true},
    {"output", kAsInstruction, kNone},
    {"history", kAsInstruction, kAsAnswered},
    {"system", kNone, kAsAnswered, true},
    {"system_prompt", kNone, kAsAnswered, true},
    {"reasoning", kNone, kAsAnswered},
    {"reasoning_content", kNone, kAsAnswered},
    {"thinking", kNone, kAsAnswered},
    {"thought", kNone, kAsAnswered},
    {"tool_calls", kNone, kAsAnswered},
    {"tools", kAsChat, kAsPrompt, true},
    {"functions", kAsChat, kAsPrompt, true},
    {"documents", kAsChat, kAsPrompt, true},
    {"chat_template_kwargs", kAsChat, kAsPrompt},
    {"labels", kNone, kNone},
    {"attention_mask", kNone, kNone},
});

Readings ReadingOf(const Json& json, RowShape shape) {
  if (shape == RowShape::kText) return kAsText;
  if (shape == RowShape::kPrompt) return IsChat(json, shape) ? kAsPromptTurns : kAsPrompt;
  return shape == RowShape::kInstruction ? kAsInstruction : kAsMessages;
}

std::vector<int32_t> UnscoredTokens(const Row& row) {
  std::vector<int32_t> tokens;
  for (size_t i = 0; i < row.tokens.size(); ++i) {
    if (row.labels[i] == kUnscoredTarget) tokens.push_back(row.tokens[i]);
  }
  return tokens;
}

}  // namespace

absl::Status CheckNoFieldIsLost(const Json& json, RowShape shape, const FieldNames& names,
                                const Row& row, const Tokenizer& tokenizer) {
  const Readings reading = ReadingOf(json, shape);
  for (const auto& [name, read_by, missed_by, is_context] : kFieldUses) {
    if ((read_by & reading) != 0 || ((missed_by & reading) == 0 && !IsMapped(name, names)))
      continue;
    const Json* field = Column(json, name);
    if (field == nullptr) continue;
    const bool is_reasoning = std::ranges::count(kReasoningNames, name) > 0;
    if (is_reasoning && field->boolean()) continue;  // It only says whether there is any.
    const bool has_context = is_context && reading != kAsText;
    if (IsWrittenIn(*field, tokenizer.Decode(has_context ? UnscoredTokens(row) : row.tokens)))
      continue;
    const std::string_view advice =
        is_reasoning && (reading & kAsChat) != 0
            ? "map reasoning to it in data.fields, if the last answer has none"
        : is_reasoning || name == "input"
            ? "map instruction and output in data.fields, to read the row as a chat"
            : "write it into the messages or the prompt";
    return InvalidArgument("the field ", name, " would not reach the tokens; ", advice,
                           ", or remove it", kHowToIgnoreField);
  }
  return absl::OkStatus();
}

}  // namespace weft::trainer
