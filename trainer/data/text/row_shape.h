// Tells from a row's fields which of the known shapes it has.
#pragma once

#include <cstdint>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "trainer/data/data_file.h"
#include "trainer/io/json.h"

namespace weft::trainer {

// A row that has the fields of several shapes is read as the first in this order.
enum class RowShape : uint8_t {
  kTokens,         // input_ids
  kMessages,       // messages
  kPrompt,         // prompt and completion, as texts or as lists of turns
  kText,           // text
  kConversations,  // conversations, as in ShareGPT
  kInstruction,    // instruction and output, as in Alpaca
};

struct ShapeMatch {
  RowShape shape;
  bool passes_over_chat = false;  // The row could have been read as a chat, but `shape` is text.
};

// A shape whose fields `file` maps comes before the others. Without `has_template`, a text comes
// before `messages`. The error for a row of no known shape suggests a mapping.
absl::StatusOr<ShapeMatch> ShapeOf(const Json& row, const DataFile& file, bool has_template);

// For an object that was refused as a row. Fails, with advice, if it is a whole table stored by
// columns, as pandas saves one by default.
absl::Status CheckIsNotATable(const Json& value);

// `conversations`, under either of its names.
const Json* ConversationsOf(const Json& row);

}  // namespace weft::trainer
