// Checks that a template has printed all that it was given.
#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "trainer/data/tokenizer/chat/conversation.h"

namespace weft::trainer {

// Fails, naming the message, if `whole` lacks its content, a tool call or its reasoning; likewise
// for a tool or a document. Some templates print reasoning only for the latest turn, on purpose.
// That is no error, and the result counts the turns which lose theirs so.
absl::StatusOr<int64_t> CheckOmissions(const Conversation& chat, const Transcript& whole);

}  // namespace weft::trainer
